# shellcheck shell=bash
# A Java compiler and Avro's jar, for the Java consumer in examples.
need_java
java --list-modules | grep -c '^jdk.compiler@' >/dev/null || install default-jdk-headless openjdk openjdk
export PAWL_TEST_AVRO_JAR=$tools/avro/avro-1.12.2.jar
if [[ ! -f $PAWL_TEST_AVRO_JAR ]]; then
  has mvn || install maven maven maven
  mvn -B -q dependency:copy -Dartifact=org.apache.avro:avro:1.12.2 -DoutputDirectory="$tools/avro" >&2
fi
