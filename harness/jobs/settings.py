"""The choices that apply wherever scripts run."""

from dataclasses import dataclass

from harness.backends.machine import default_memory_limit
from harness.core.header import Device
from harness.core.outcome import Limits


@dataclass(frozen=True)
class Settings:
    device: Device | None = None
    """None takes a GPU if there is one."""
    backend: str | None = None
    timeout: float = 300
    memory: int | None = None
    index_url: str | None = None
    refresh: bool = False

    @property
    def limits(self) -> Limits:
        return Limits(float(self.timeout), self.memory or default_memory_limit())

    def device_for(self, devices: tuple[Device, ...]) -> Device | None:
        """The device for a script whose header lists `devices`."""
        return self.device or (None if "cuda" in devices else "cpu")
