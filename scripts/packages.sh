# How the scripts get the tools that they need. Source it from the root of the checkout.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tf2hlo
python=${PYTHON:-python3}

# Installs those of the Debian packages that are missing.
apt_install() {
    local root=()
    command -v apt-get >/dev/null || return 1
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | sort -u) == installed ]] && return 0
    if [[ $EUID != 0 ]]; then
        root=(sudo)
        sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; } || return 1
    fi
    "${root[@]}" apt-get update -qq || true
    "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
}

# Installs a set of scripts/conda_forge.py into $cache/SET, unless an earlier run of the same script did.
conda_install() {
    cmp --silent scripts/conda_forge.py "$cache/$1/installed-by" && return 0
    "$python" -m pip install --quiet --upgrade --target "$cache/rattler" py-rattler==0.30.0
    PYTHONPATH=$cache/rattler "$python" scripts/conda_forge.py "$1" "$cache/$1"
    cp scripts/conda_forge.py "$cache/$1/installed-by"
}
