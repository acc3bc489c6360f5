#!/bin/bash
# Runs the compiler's quick tests and every notebook on Windows' own Python and PyTorch, under Wine.
# It needs `micromamba`, and Debian's wine, wine64 and binutils-mingw-w64-x86-64. Arguments go to
# pytest, in place of those tests. What it installs is kept in build/wine.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/wine

export WINEPREFIX=$work/prefix WINEDEBUG=-all
# Microsoft's C and C++ libraries, from conda-forge. With Wine's own, a C++ exception can crash.
export WINEDLLOVERRIDES="ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b"
export KMP_AFFINITY=disabled # Wine cannot tell OpenMP how the cores are laid out
export KMP_BLOCKTIME=0       # a thread that spins would slow Wine's server down
unset PYTHONDONTWRITEBYTECODE

# Under Wine, Python cannot start unless each of its standard streams is a pipe.
windows() {
    true | wine "$@" 2>&1 | cat
}

if [ ! -e "$work/python/python.exe" ]; then
    mkdir -p "$work"
    micromamba create --quiet --yes --prefix "$work/python" --channel conda-forge \
        --platform win-64 python=3.11 vc14_runtime
    rm -rf "$work/python/lib" # Windows would take it for `Lib`
    winecfg -v win10
fi

# Packages written in Rust, which Jupyter needs, get random bytes from a library that Wine 8.0 lacks.
# This one has no code. It forwards their one call to an older function that does the same.
random=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
if [ ! -e "$random" ]; then
    printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$work/random.def"
    x86_64-w64-mingw32-ld --shared --entry 0 "$work/random.def" -o "$random"
fi

# A copy of the working tree, since the one here may have a `.venv` for Linux.
mkdir -p "$work/checkout"
find "$work/checkout" -mindepth 1 -maxdepth 1 ! -name .venv -exec rm -rf {} +
git ls-files -z --cached --others --exclude-standard |
    tar --create --null --ignore-failed-read --files-from - | tar --extract --directory "$work/checkout"
cd "$work/checkout"

# The README's first command. With `--version`, JupyterLab stops as soon as it has started.
windows "$work/python/python.exe" lab.py --version
python=.venv/Scripts/python.exe
windows $python -m pip install --quiet --constraint constraints.txt --editable ".[test]"

if [ $# = 0 ]; then
    set -- @tests/compiler.txt tests/course/test_notebooks.py
fi
windows $python -u -m pytest "$@"
