<!-- Lists the jars of the Debezium whose topics the tests deliver, and of an Avro converter. needs/debezium.sh gives the version. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>pawl</groupId>
  <artifactId>test-debezium</artifactId>
  <version>1</version>
  <dependencies>
    <dependency><groupId>io.debezium</groupId><artifactId>debezium-connector-postgres</artifactId><version>${debezium.version}</version></dependency>
    <dependency><groupId>io.apicurio</groupId><artifactId>apicurio-registry-utils-converter</artifactId><version>2.6.13.Final</version></dependency>
  </dependencies>
</project>
