# shellcheck shell=bash
# What tests/run and .ci/run share: the cache, cargo's target folder and the Python environment.
# Source it from the repository's root.

fail() {
  echo "$0: $*" >&2
  exit 1
}

has() {
  command -v "$1" >/dev/null
}

cache=${WEIR_TEST_CACHE:-$HOME/.cache/weir}
mkdir -p "$cache"
cache=$(cd "$cache" && pwd -P)
venv=$cache/venv
export WEIR_TEST_CACHE=$cache CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$cache/target}

has cargo || fail "cargo is needed. Install Rust from https://rustup.rs and put it on PATH."

find_python() {
  local python
  for python in python3 python3.14 python3.13 python3.12 python3.11 "$cache/python/bin/python3"; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$python"
      return 0
    fi
  done
  return 1
}

# Makes $venv hold tests/requirements.txt. The copy kept in it marks a finished installation.
prepare_python() {
  local python
  if cmp -s tests/requirements.txt "$venv/requirements.txt" && [[ -x $venv/bin/python ]]; then
    return 0
  fi
  if ! find_python >/dev/null && has micromamba; then
    echo "Installing Python in $cache/python" >&2
    rm -rf "$cache/python"
    micromamba create --quiet --yes --prefix "$cache/python" --override-channels --channel conda-forge \
      python=3.12 >&2 || true
  fi
  python=$(find_python) || fail "Python 3.11 or later is needed, with its venv module." \
    "Install it (such as with 'apt-get install python3-venv' or 'brew install python')."
  echo "Installing the Python packages in $venv" >&2
  [[ -x $venv/bin/python && -x $venv/bin/pip ]] || "$python" -m venv --clear "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --requirement tests/requirements.txt ||
    fail "cannot install tests/requirements.txt. Check that pip reaches PyPI, or set PIP_INDEX_URL."
  cp tests/requirements.txt "$venv/requirements.txt"
}
