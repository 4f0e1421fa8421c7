// Preloaded into nvcc's programs. The device compiler faults in gigabytes through an allocator of its
// own, which has no setting for huge pages. Many systems give them only to memory that asks.

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

extern "C" void* mmap(void* hint, size_t bytes, int protection, int flags, int file, off_t offset) {
  auto start =
      reinterpret_cast<void*>(syscall(SYS_mmap, hint, bytes, protection, flags, file, offset));
  if (start != MAP_FAILED && (flags & MAP_ANONYMOUS)) madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}
