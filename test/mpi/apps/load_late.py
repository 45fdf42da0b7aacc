"""Loads the module that its argument names, late and privately, and runs it."""

import ctypes
import os
import sys

sys.exit(ctypes.CDLL(sys.argv[1], os.RTLD_LOCAL | os.RTLD_NOW).extension_main())
