import java.io.StringReader;
import java.nio.file.Path;
import java.util.Properties;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/**
 * Runs Flink SQL to its end, on a cluster within this process that listens only on the loopback address.
 * Arguments: a folder for checkpoints, the time between them, then the statements.
 */
public final class FlinkJob {
    // Mini-batches turn on the two-phase aggregation. They last as long as Weir's syncs do in a backlog.
    private static final String SETTINGS = """
        execution.runtime-mode=streaming
        execution.checkpointing.storage=filesystem
        state.backend.type=hashmap
        restart-strategy.type=none
        pipeline.object-reuse=true
        table.exec.mini-batch.enabled=true
        table.exec.mini-batch.allow-latency=3s
        table.exec.mini-batch.size=1000000
        jobmanager.bind-host=127.0.0.1
        jobmanager.rpc.address=127.0.0.1
        taskmanager.bind-host=127.0.0.1
        taskmanager.host=127.0.0.1
        rest.bind-address=127.0.0.1
        rest.address=127.0.0.1
        """;

    public static void main(String[] arguments) throws Exception {
        var settings = new Properties();
        settings.load(new StringReader(SETTINGS));
        var configuration = new Configuration();
        settings.forEach((name, value) -> configuration.setString((String) name, (String) value));
        configuration.setString("execution.checkpointing.dir", Path.of(arguments[0]).toUri().toString());
        configuration.setString("execution.checkpointing.interval", arguments[1]);
        configuration.setString("parallelism.default", "" + Runtime.getRuntime().availableProcessors());

        // Without this, the cluster's threads could keep a failed process alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        var tables = TableEnvironment.create(configuration);
        for (int n = 2; n < arguments.length; n++) {
            tables.executeSql(arguments[n]).await();
        }
        System.exit(0);
    }
}
