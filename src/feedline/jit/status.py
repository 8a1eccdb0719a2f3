"""What kernels return. Python acts on it, or puts it into words."""

OK = 0
NO_ROOM = 1  # grow the scratch memory and run again
UNCOMPILED = 2  # fill the kernel tables and run again
NEEDS_PILLOW = 3  # not a file that our decoders fully understand: Pillow decides
UNREADABLE = 4  # the bytes could not be had; the span says why
REFUSED = 5  # a step cannot take this image; its plan says which
TOO_LARGE = 6  # the steps would make an image above the pixel limit
MASK_SIZE = 7  # the mask has another size than its image
NEEDS_PYTHON = 8  # some views wait in scratch memory for Python to go on with them
MASK_VALUE = 9  # the mask has a value or a colour that gives no class id
TARGET_SIZE = 10  # the target's size is not the wanted multiple of its image's
