"""What a test with fixtures of its own calls: `assert_gemm`, and `exact_operands` for its data."""
