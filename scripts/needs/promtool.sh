# shellcheck shell=bash
# Prometheus's own checker of metrics and alert rules. Installing Debian's package would start a server, so it is only unpacked.
PATH=$PATH:$tools/prometheus/usr/bin
unpack_promtool() (
  mkdir -p "$tools/prometheus" && cd "$tools/prometheus" || exit
  apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus || exit # older releases have both in one
  dpkg-deb -x ./*.deb . && rm ./*.deb
)
has promtool || { has apt-get && unpack_promtool >&2; } || install prometheus prometheus prometheus
PAWL_TEST_PROMTOOL=$(command -v promtool) || die "Put Prometheus's promtool on PATH, and run this again."
export PAWL_TEST_PROMTOOL
