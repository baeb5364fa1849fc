# Makes the tests' environments with uv. To be sourced in the checkout's root.
case $OSTYPE in
    msys* | cygwin*) system_python=python programs=Scripts ;;  # Git Bash, on Windows.
    *) system_python=python3 programs=bin ;;
esac
export UV_SYSTEM_CERTS=1
unset PYTHONDONTWRITEBYTECODE  # uv compiles nothing, so every process would compile torch anew.
[ -z "${PIP_INDEX_URL:-}" ] || export UV_INDEX_URL=${UV_INDEX_URL:-$PIP_INDEX_URL}
[ -d .venv-uv ] || $system_python -m venv .venv-uv
.venv-uv/$programs/python -m pip install --quiet --requirement wheels/uv.txt
uv=.venv-uv/$programs/uv

# python_of FOLDER ARGUMENTS
python_of() {
    "$1/$programs/python" "${@:2}"
}

# make_environment FOLDER PYTHON ARGUMENTS-OF-PIP-INSTALL. uv finds that Python, or downloads it.
make_environment() {
    # A Python of pyenv's answers only if it is the chosen one.
    grep -qsE "^version(_info)? = $2" "$1/pyvenv.cfg" ||
        PYENV_VERSION=$2 $uv venv --quiet --clear --no-project --python "$2" "$1"
    $uv pip install --quiet --python "$1" "${@:3}"
}

make_backend() {
    # The strict mode lets mypy see the package under its installed name. It links each file, so
    # the package is installed anew each time.
    make_environment .venv "$(cat .python-version)" --constraint wheels/torch.txt \
        --editable '.[dev]' --reinstall-package stablematerials \
        --config-settings-package stablematerials:editable_mode=strict
}

# make_blender VERSION FOLDER. Each bpy exists for its own Blender's Python alone.
make_blender() {
    case $1 in
        4.* | 5.0) local python=3.11 ;;
        *) local python=3.13 ;;
    esac
    make_environment "$2" $python "bpy==$1.*" pytest pillow
}
