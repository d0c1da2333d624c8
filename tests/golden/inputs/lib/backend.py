import zipfile

METADATA = """\
Metadata-Version: 2.1
Name: lib
Version: 1.0
Requires-Dist: torch>=9
Provides-Extra: test
Requires-Dist: helper; extra == 'test'
"""
WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_wheel(folder, *_):
    name = "lib-1.0-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as archive:
        archive.writestr("lib.py", "import helper, torch\ntorch.op()\n")
        archive.writestr("lib-1.0.dist-info/METADATA", METADATA)
        archive.writestr("lib-1.0.dist-info/WHEEL", WHEEL)
        archive.writestr("lib-1.0.dist-info/RECORD", "")
    return name
