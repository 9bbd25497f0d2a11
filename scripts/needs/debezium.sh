# shellcheck shell=bash
# Debezium's PostgreSQL connector and an Avro converter, for the Kafka Connect that comes with the broker.
debezium_version=3.7.1.Final
export PAWL_TEST_DEBEZIUM_JARS=$tools/debezium-$debezium_version
if [[ ! -d $PAWL_TEST_DEBEZIUM_JARS ]]; then
  need_java
  has mvn || install maven maven maven
  say "fetching Debezium $debezium_version"
  partial=$(mktemp -d "$tools/partial.XXXXXX")
  mvn -B -q -f "$root/scripts/debezium.pom.xml" -Ddebezium.version="$debezium_version" dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$partial" >&2
  chmod 755 "$partial"
  mv "$partial" "$PAWL_TEST_DEBEZIUM_JARS"
fi
