"""A tiny real wheel. It needs only the standard library, so a build back end can use it."""

import io
import re
import zipfile


def wheel(
    name, version, code="", requires=(), tag="py3-none-any", files=None, scripts="", headers=()
):
    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}", *headers]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    extras = re.findall(r"extra == '(\w+)'", " ".join(requires))
    metadata += [f"Provides-Extra: {extra}" for extra in extras]
    members = {
        f"{name}/__init__.py": f"__version__ = {version!r}\n{code}",
        **(files or {}),
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*members, f"{info}/RECORD"])
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in members.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{name}-{version}-{tag}.whl", content.getvalue()
