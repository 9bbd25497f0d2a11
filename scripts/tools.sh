# shellcheck shell=bash
# Finds the programs that the tests need, and installs those that are missing. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${XDG_CACHE_HOME:-$HOME/.cache}/pawl-tools
mkdir -p "$tools/bin"
PATH=$tools/bin:$PATH:$tools/conda/bin

kafka_version=4.4.0

# Under root PostgreSQL runs as nobody, who cannot see into root's home.
postgres_tools=$tools/postgres17
[[ $EUID != 0 ]] || postgres_tools=/opt/pawl-tools/postgres17

say() { printf '%s\n' "$*" >&2; }
die() { say "$@"; exit 1; }
has() { command -v "$1" >/dev/null; }

# from_conda PREFIX PACKAGE...: installs from conda-forge, which needs no root.
from_conda() {
  local prefix=$1 conda verb=create
  shift
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  [[ -d $prefix/conda-meta ]] && verb=install
  "$conda" "$verb" -q -y -p "$prefix" --override-channels -c conda-forge "$@" >&2
}

# install DEBIAN_PACKAGE CONDA_PACKAGE BREW_FORMULA: uses the first package manager that this user may.
install() {
  say "installing $1"
  local as_root=()
  [[ $EUID == 0 ]] || as_root=(sudo -n)
  if has apt-get && "${as_root[@]}" true 2>/dev/null; then
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$1" >&2
  elif has brew; then
    brew install -q "$3" >&2
    PATH=$(brew --prefix "$3")/bin:$PATH
  else
    from_conda "$tools/conda" "$2" || die "Install $1, or micromamba, which needs no root, and run this again."
  fi
}

need_java() {
  local major
  major=$(java -version 2>&1 | sed -n 's/.*version "\([0-9]*\).*/\1/p')
  if ((${major:-0} < 17)); then
    install default-jre-headless openjdk openjdk
    [[ -x $tools/conda/bin/java ]] && PATH=$tools/conda/bin:$PATH
  fi
  true
}

# need_kafka sets kafka_jars to a folder with the broker, its tools and all that they need.
need_kafka() {
  need_java
  kafka_jars=$tools/kafka-$kafka_version
  [[ -d $kafka_jars ]] && return
  has mvn || install maven maven maven
  say "fetching Apache Kafka $kafka_version"
  local partial
  partial=$(mktemp -d "$tools/partial.XXXXXX")
  mvn -B -q -f "$root/scripts/kafka.pom.xml" -Dkafka.version="$kafka_version" dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$partial" >&2
  chmod 755 "$partial"
  mv "$partial" "$kafka_jars"
}

# find_postgres VERSION prints the folder of the programs of that PostgreSQL or a later one.
find_postgres() {
  local initdb
  for initdb in "$(command -v initdb)" /usr/lib/postgresql/*/bin/initdb "$postgres_tools/bin/initdb"; do
    if [[ -x $initdb ]] && (($("$initdb" --version | grep -oE '[0-9]+' | head -n 1) >= $1)); then
      dirname "$initdb"
      return
    fi
  done
  return 1
}

# need_postgres sets postgres_bin to the programs of PostgreSQL 15 or later.
need_postgres() {
  find_postgres 15 >/dev/null || install postgresql postgresql postgresql@17
  postgres_bin=$(find_postgres 15) || die "Install PostgreSQL 15 or later, and put its initdb on PATH."
}

# need_postgres17 sets postgres17_bin. Slots survive a failover from that version on.
need_postgres17() {
  find_postgres 17 >/dev/null || from_conda "$postgres_tools" postgresql=17 || install postgresql-17 postgresql=17 postgresql@17
  postgres17_bin=$(find_postgres 17) || die "Install PostgreSQL 17 or later, or micromamba, and run this again."
}

# need_python sets python to one with a Kafka client and an Avro library that share no code with Pawl.
need_python() {
  python=$tools/python/bin/python
  cmp -s "$root/scripts/requirements.txt" "$tools/python/requirements.txt" && return
  python3 -c 'import ensurepip' 2>/dev/null || install python3-venv python python
  python3 -m venv "$tools/python"
  "$python" -m pip install -q --disable-pip-version-check -r "$root/scripts/requirements.txt" >&2
  cp "$root/scripts/requirements.txt" "$tools/python/"
}

# need_go_tool PACKAGE@VERSION sets go_tool to the program.
need_go_tool() {
  local name=${1%@*}
  name=${name##*/}
  go_tool=$tools/$name-${1#*@}/$name
  [[ -x $go_tool ]] || { say "building $name" && GOBIN=$(dirname "$go_tool") go install "$1" 2> >(grep -v '^go: downloading' >&2); }
}
