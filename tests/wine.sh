# The same environments for Windows, run by $WINE (10 or later). To be sourced after environments.sh.
# Their Pythons are conda-forge's, which come with Microsoft's own runtime, so it needs micromamba.
windows=$PWD/.venv-wine
runtime=(ucrtbase msvcp140{,_1,_2,_atomic_wait} vcruntime140{,_1,_threads})
export WINEPREFIX=$windows/prefix WINEDEBUG=-all
# numpy calls functions that Wine's own runtime lacks, and OpenMP asks about NUMA nodes.
WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;$(IFS=,; echo "${runtime[*]}")=n,b"
export WINEDLLOVERRIDES KMP_AFFINITY=disabled

# Python under Wine can take neither a terminal nor a file as its streams.
python_of() {
    "$WINE" "$windows/$1/Scripts/python.exe" "${@:2}" </dev/null 2>&1 | cat
}

make_environment() {
    local base=$windows/python-$2
    if [ ! -d "$base" ]; then
        micromamba create -qy --platform win-64 -c conda-forge -p "$base" "python<=$2.99"
        rm -rf "${base:?}"/{lib,bin}  # Made for Linux, and Wine would take lib for Lib.
    fi
    if [ ! -d "$WINEPREFIX" ]; then
        "$WINE" wineboot --init </dev/null
        for library in "${runtime[@]}"; do
            cp --remove-destination "$base/$library.dll" "$WINEPREFIX/drive_c/windows/system32"
        done
    fi
    [ -d "$windows/$1" ] ||
        "$WINE" "$base/python.exe" -m venv --without-pip "$windows/$1" </dev/null 2>&1 | cat
    local version=$(grep -oP '^version = \K\d+\.\d+' "$windows/$1/pyvenv.cfg")
    $uv pip install --quiet --python .venv-uv --target "$windows/$1/Lib/site-packages" \
        --python-platform windows --python-version "$version" "${@:3}"
}

make_backend() {
    make_environment .venv "$(cat .python-version)" --constraint wheels/torch.txt \
        --requirement pyproject.toml --extra dev
    local package=$windows/.venv/Lib/site-packages/stablematerials
    rm -rf "$package"
    cp -r backend "$package"
    cp -r training "$package/training"
}
