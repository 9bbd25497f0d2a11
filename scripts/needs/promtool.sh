# shellcheck shell=bash
# Prometheus's own checker of metrics and alert rules. Debian's package would also start a server, so it comes second.
PATH=$PATH:$tools/prometheus/bin
has promtool || from_conda "$tools/prometheus" prometheus || install prometheus prometheus prometheus
PAWL_TEST_PROMTOOL=$(command -v promtool)
export PAWL_TEST_PROMTOOL
