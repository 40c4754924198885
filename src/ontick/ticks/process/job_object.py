"""Windows's job objects, which hold a process together with all that it starts."""

import ctypes
import sys
import threading
from ctypes import wintypes

assert sys.platform == "win32"

_ACCESS = 0x0001 | 0x0100 | 0x0800  # PROCESS_TERMINATE, PROCESS_SET_QUOTA and PROCESS_SUSPEND_RESUME
_BASIC_ACCOUNTING_INFORMATION = 1
_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_JOB_CLOSE = 0x2000
_KILLED = 1  # the exit code, which is also the one that `taskkill` gives

# These are copies of our own, so the types that are set here affect no other user of ctypes.
_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = wintypes.HANDLE
_kernel32.OpenProcess.restype = wintypes.HANDLE
_ntdll = ctypes.WinDLL("ntdll")


class _BasicLimits(ctypes.Structure):
    """JOBOBJECT_BASIC_LIMIT_INFORMATION."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set_sizes", ctypes.c_size_t * 2),
        ("active_process_limit", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (("basic", _BasicLimits), ("io", ctypes.c_uint64 * 6), ("memory", ctypes.c_size_t * 4))


class _Accounting(ctypes.Structure):
    """JOBOBJECT_BASIC_ACCOUNTING_INFORMATION."""

    _fields_ = (
        ("times", ctypes.c_int64 * 4),
        ("page_faults", wintypes.DWORD),
        ("total_processes", wintypes.DWORD),
        ("active_processes", wintypes.DWORD),
        ("terminated_processes", wintypes.DWORD),
    )


class JobObject:
    """A child and its descendants. Until `release`, Windows kills them when this process ends in any way.

    A child that was created suspended is resumed once it is in the job, so nothing that it starts escapes.
    """

    def __init__(self, pid: int) -> None:
        self._lock = threading.Lock()  # keeps `kill` from using a handle that `release` has closed
        self._is_released = False
        self._process = _checked(_kernel32.OpenProcess(_ACCESS, False, pid))
        self._job = _checked(_kernel32.CreateJobObjectW(None, None))
        self._set_flags(_KILL_ON_JOB_CLOSE)
        # This fails if the child has exited already, and there is then nothing to hold.
        _kernel32.AssignProcessToJobObject(self._job, self._process)
        # `subprocess` has closed the handle of the child's thread, which `ResumeThread` would need.
        _ntdll.NtResumeProcess(self._process)

    def kill(self) -> None:
        with self._lock:
            if not self._is_released:
                _kernel32.TerminateJobObject(self._job, _KILLED)

    def has_processes(self) -> bool:
        counts = _Accounting()
        _kernel32.QueryInformationJobObject(
            self._job, _BASIC_ACCOUNTING_INFORMATION, ctypes.byref(counts), ctypes.sizeof(counts), None
        )
        return bool(counts.active_processes)

    def release(self) -> None:
        """Leave alone whatever is still running."""
        with self._lock:
            self._is_released = True
            self._set_flags(0)
            _kernel32.CloseHandle(self._job)
            _kernel32.CloseHandle(self._process)

    def _set_flags(self, flags: int) -> None:
        limits = _ExtendedLimits(_BasicLimits(flags=flags))
        _kernel32.SetInformationJobObject(
            self._job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
        )


def _checked(handle: int | None) -> wintypes.HANDLE:
    if not handle:
        raise ctypes.WinError(ctypes.get_last_error())
    return wintypes.HANDLE(handle)
