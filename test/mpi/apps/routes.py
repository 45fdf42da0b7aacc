"""The route of this thread's last call, for tests in Python."""

import ctypes

process = ctypes.CDLL(None)
process.gpmpi_backend_name.restype = ctypes.c_char_p


def expect_route(*expected):
    backend, reason = ctypes.c_int(), ctypes.c_char_p()
    assert process.gpmpi_last_route(ctypes.byref(backend), ctypes.byref(reason)), "not intercepted"
    route = (process.gpmpi_backend_name(backend) + b"/" + reason.value).decode()
    assert route in expected, f"the route was {route}, not {' or '.join(expected)}"
