import java.nio.file.Path;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;

/** A Flink batch job: joins FOLDER/orders to FOLDER/customers, and sums into FOLDER/totals. */
public final class JoinAndSum {
  public static void main(String[] args) throws Exception {
    Path folder = Path.of(args[0]);
    TableEnvironment flink = TableEnvironment.create(EnvironmentSettings.inBatchMode());
    declare(flink, folder, "customers", "id INT, region INT");
    declare(flink, folder, "orders", "customer INT, amount BIGINT");
    declare(flink, folder, "totals", "region INT, amount BIGINT");
    flink
        .executeSql(
            "INSERT INTO totals SELECT region, SUM(amount) "
                + "FROM orders JOIN customers ON customer = id GROUP BY region")
        .await();
  }

  private static void declare(TableEnvironment flink, Path folder, String name, String columns) {
    String options = "'connector' = 'filesystem', 'format' = 'csv', 'path' = 'file://%s'";
    flink.executeSql(
        ("CREATE TABLE %s (%s) WITH (" + options + ")")
            .formatted(name, columns, folder.resolve(name)));
  }
}
