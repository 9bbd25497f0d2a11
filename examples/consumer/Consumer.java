import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.apache.avro.Conversions;
import org.apache.avro.Schema;
import org.apache.avro.data.TimeConversions;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Prints the changes in one of Pawl's topics, each at least once. With kafka-clients and avro on the class path:
 *
 * <pre>java examples/consumer/Consumer.java $KAFKA shop orders</pre>
 */
public class Consumer {
  private static final Duration WAIT = Duration.ofSeconds(1);

  private final KafkaConsumer<byte[], byte[]> registry;
  private final Map<String, BinaryMessageDecoder<GenericRecord>> decoders = new HashMap<>();
  private final GenericData model = new GenericData();

  Consumer(KafkaConsumer<byte[], byte[]> registry) {
    this.registry = registry;
    model.addLogicalTypeConversion(new Conversions.DecimalConversion());
    model.addLogicalTypeConversion(new TimeConversions.DateConversion());
    model.addLogicalTypeConversion(new TimeConversions.TimeMicrosConversion());
    model.addLogicalTypeConversion(new TimeConversions.TimestampMicrosConversion());
    model.addLogicalTypeConversion(new TimeConversions.LocalTimestampMicrosConversion());
  }

  public static void main(String[] args) throws IOException {
    String brokers = args[0], pipeline = args[1], stream = args[2];
    Map<String, Object> settings = Map.of(
        "bootstrap.servers", brokers,
        "group.id", pipeline + "-java-example",
        "isolation.level", "read_committed",
        "auto.offset.reset", "earliest",
        "enable.auto.commit", false);
    var bytes = new ByteArrayDeserializer();
    try (var rows = new KafkaConsumer<>(settings, bytes, bytes); var registry = new KafkaConsumer<>(settings, bytes, bytes)) {
      registry.assign(List.of(new TopicPartition("pawl." + pipeline + ".schemas", 0)));
      rows.subscribe(List.of(pipeline + "." + stream));
      var consumer = new Consumer(registry);
      while (true) {
        for (var record : rows.poll(WAIT)) {
          var op = new String(record.headers().lastHeader("op").value(), StandardCharsets.UTF_8);
          System.out.println(op + " " + consumer.decode(record.key()) + " " + consumer.decode(record.value()));
        }
        rows.commitSync();
      }
    }
  }

  /** Reads C3 01, the schema's fingerprint, and the row. A delete has no value. */
  GenericRecord decode(byte[] encoded) throws IOException {
    if (encoded == null) {
      return null;
    }
    String fingerprint = HexFormat.of().formatHex(encoded, 2, 10);
    while (!decoders.containsKey(fingerprint)) {
      for (var entry : registry.poll(WAIT)) {
        Schema schema = new Schema.Parser().parse(new String(entry.value(), StandardCharsets.UTF_8));
        decoders.put(new String(entry.key(), StandardCharsets.UTF_8), new BinaryMessageDecoder<>(model, schema));
      }
    }
    return decoders.get(fingerprint).decode(encoded);
  }
}
