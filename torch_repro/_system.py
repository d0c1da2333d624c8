"""Importing this refuses an unsupported system, before another import can fail on it."""

from harness.core.errors import InputError
from harness.core.systems import require_supported_system

try:
    require_supported_system()
except InputError as error:
    raise ImportError(f"{error} {error.next_step}") from None
