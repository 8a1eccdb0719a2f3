"""Seeded tars in every dialect, with the odd names and members that real ones have."""

import io
import tarfile

FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
FOLDERS = ["", "./", "train/cat/", "v1.2/", "é/", "d" * 120 + "/", ".git/", "a/.cache/", "\udcff/"]
ENDINGS = [
    (".jpg", ".cls"),
    (".cls", ".JPG", ".filename.txt"),
    (".png", ".label.json", ".json"),
    (".jpg",),
    (".jpg", "_mask.png"),
    (".jpg", ".target.png", ".cls"),
    (".1.jpg", ".1.cls", ".2.JPG", ".2.cls"),
    (".jpg", ".cls", ".jpg"),
    (".cls",),
    (".txt", ""),
]
LABELS = [
    b"3",
    b"007\n",
    b"10\n",
    b"9" * 18,
    b"-1",
    b"cat",
    b"",
    b"9" * 19,
    b" " * 70 + b"5",
    b'{"a": 1}',
]


def random_tar(random, samples=40):
    """`random` is a `random.Random`. Most samples of one tar are alike, as in real ones."""
    format, oddness = random.choice(FORMATS), random.choice([0, 0, 0.05, 0.3])
    usual = random.choice(FOLDERS[:5]), random.choice(ENDINGS[:7])
    modified = random.choice([0, 1.5])  # A fraction gives each member a pax header.

    def is_odd():
        return random.random() < oddness

    stream, names = io.BytesIO(), ["absent"]
    with tarfile.open(fileobj=stream, mode="w", format=format, encoding="utf-8") as archive:
        for number in range(random.randrange(samples)):
            folder = random.choice(FOLDERS) if is_odd() else usual[0]
            stem = (
                random.choice(["", "._a", "0", "n" * 110, "n" * 250]) if is_odd() else str(number)
            )
            for ending in random.choice(ENDINGS) if is_odd() else usual[1]:
                header = tarfile.TarInfo(folder + stem + ending)
                data = random.randbytes(random.choice([0, 64, 65, 512, 700, 5000]))
                if ending.endswith(("cls", "json")):
                    data = random.choice(LABELS) if is_odd() else b"%d" % random.randrange(9)
                if is_odd() and is_odd():
                    header.type = random.choice(
                        [tarfile.LNKTYPE, tarfile.DIRTYPE, tarfile.FIFOTYPE]
                    )
                    header.linkname, data = random.choice(names)[:90], b""
                header.size, header.mtime = len(data), modified
                if format != tarfile.USTAR_FORMAT or len(stem) < 100:
                    archive.addfile(header, io.BytesIO(data))
                    names.append(header.name)
    return stream.getvalue()


def damaged(random, data):
    """The tar cut short, with a stretch of zeros, or with one byte changed."""
    at = random.randrange(len(data))
    start = at - at % 512
    return random.choice(
        [
            data[:at],
            data[:start] + bytes(1024) + data[start + 1024 :],
            data[: start + at % 160] + b"7" + data[start + at % 160 + 1 :],
        ]
    )
