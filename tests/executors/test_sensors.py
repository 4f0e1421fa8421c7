from types import SimpleNamespace

import pynvml
import torch

from pytest_cutlass.core.measurements import Clocks
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.executors.cuda.executor import Cuda
from pytest_cutlass.executors.cuda.sensors import Sensors


def test_readings_come_from_the_card_that_torch_uses(monkeypatch):
    sm_mhz, reasons = iter([1980, 1650]), iter([0x01, 0x24])  # idle; power cap and temperature
    answers = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByUUID": {"GPU-41a9": "handle"}.__getitem__,
        "nvmlDeviceGetClockInfo": lambda _, it: (
            next(sm_mhz) if it == pynvml.NVML_CLOCK_SM else 2619
        ),
        "nvmlDeviceGetTemperature": lambda *_: 70,
        "nvmlDeviceGetCurrentClocksEventReasons": lambda _: next(reasons),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="41a9"))
    sensors = Sensors()
    sensors.read()
    sensors.read()
    assert sensors.clocks == Clocks(1650, 1980, 2619, 70, ("power cap", "temperature"))
    assert (Cuda().card, Cpu().card) == ("GPU-41a9", "")
