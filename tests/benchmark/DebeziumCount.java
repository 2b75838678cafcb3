import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.io.StringReader;
import java.util.Properties;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Counts the changes in a Postgres slot, without converting or storing them, and halts at the last.
 * Arguments: how many there are, then settings as NAME=VALUE.
 */
public final class DebeziumCount {
    private static final long PATIENCE_SECONDS = 120;

    private static final String SETTINGS = """
        name=benchmark
        topic.prefix=benchmark
        connector.class=io.debezium.connector.postgresql.PostgresConnector
        plugin.name=pgoutput
        publication.name=debezium
        database.sslmode=disable
        table.include.list=public.orders
        message.prefix.exclude.list=.*
        snapshot.mode=no_data
        offset.storage=org.apache.kafka.connect.storage.MemoryOffsetBackingStore
        tombstones.on.delete=false
        extended.headers.enabled=false
        max.batch.size=8192
        max.queue.size=32768
        poll.interval.ms=5
        """;

    public static void main(String[] arguments) throws Exception {
        long expected = Long.parseLong(arguments[0]);
        var settings = new Properties();
        settings.load(new StringReader(SETTINGS));
        for (int i = 1; i < arguments.length; i++) {
            String[] setting = arguments[i].split("=", 2);
            settings.setProperty(setting[0], setting[1]);
        }

        var seen = new AtomicLong();
        var engine = new Thread(DebeziumEngine.create(Connect.class)
            .using(settings)
            .notifying((batch, committer) -> {
                committer.markBatchFinished();
                if (seen.addAndGet(batch.size()) >= expected) {
                    halt(seen.get(), expected);
                }
            })
            .build());
        engine.start();

        long before;
        do {
            before = seen.get();
            TimeUnit.SECONDS.timedJoin(engine, PATIENCE_SECONDS);
        } while (engine.isAlive() && seen.get() > before);
        halt(seen.get(), expected);
    }

    /** An orderly shutdown would add to Debezium's time. */
    private static void halt(long seen, long expected) {
        System.out.println("Counted " + seen + " of " + expected + " changes");
        Runtime.getRuntime().halt(seen == expected ? 0 : 1);
    }
}
