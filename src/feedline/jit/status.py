"""What kernels return. Python acts on it, or puts it into words."""

OK = 0
NO_ROOM = 1  # grow the scratch memory and run again
UNCOMPILED = 2  # fill the kernel tables and run again
FOREIGN = 3  # not a file that our decoders fully understand: Pillow decides
UNREADABLE = 4  # the bytes could not be had; the span says why
