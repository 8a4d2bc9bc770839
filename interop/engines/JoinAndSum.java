import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;

/**
 * A Flink batch job with a repartitioned join, a broadcast join and an aggregation: JoinAndSum
 * FOLDER. It reads its tables there, and leaves its plan and the table "totals".
 */
public final class JoinAndSum {
  private static final String QUERY =
      """
      INSERT INTO totals
      SELECT /*+ SHUFFLE_HASH(customers), BROADCAST(regions) */ name, COUNT(*), SUM(amount)
      FROM orders
      JOIN customers ON orders.customer = customers.id
      JOIN regions ON customers.region = regions.id
      GROUP BY name""";

  public static void main(String[] args) throws Exception {
    Path folder = Path.of(args[0]);
    TableEnvironment flink = TableEnvironment.create(EnvironmentSettings.inBatchMode());
    declare(flink, folder, "regions", "id INT, name STRING");
    declare(flink, folder, "customers", "id INT, region INT");
    declare(flink, folder, "orders", "customer INT, amount BIGINT");
    declare(flink, folder, "totals", "name STRING, orders BIGINT, amount BIGINT");
    Files.writeString(folder.resolve("plan"), flink.explainSql(QUERY));
    flink.executeSql(QUERY).await();
  }

  private static void declare(TableEnvironment flink, Path folder, String name, String columns) {
    String options = "'connector' = 'filesystem', 'format' = 'csv', 'path' = 'file://%s'";
    flink.executeSql(
        ("CREATE TABLE %s (%s) WITH (" + options + ")")
            .formatted(name, columns, folder.resolve(name)));
  }
}
