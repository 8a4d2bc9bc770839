import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.examples.terasort.TeraGen;
import org.apache.hadoop.examples.terasort.TeraSort;
import org.apache.hadoop.examples.terasort.TeraValidate;
import org.apache.hadoop.util.GenericOptionsParser;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/** Runs Hadoop's three programs from one JVM: TeraSuite [-D key=value]… ROWS FOLDER. */
public final class TeraSuite {
  public static void main(String[] options) throws Exception {
    Configuration conf = new Configuration();
    String[] args = new GenericOptionsParser(conf, options).getRemainingArgs();
    String folder = args[1];
    run(conf, new TeraGen(), args[0], folder + "/input");
    run(conf, new TeraSort(), folder + "/input", folder + "/sorted");
    run(conf, new TeraValidate(), folder + "/sorted", folder + "/report");
  }

  private static void run(Configuration conf, Tool tool, String... args) throws Exception {
    int status = ToolRunner.run(new Configuration(conf), tool, args);
    if (status != 0) {
      System.exit(status);
    }
  }
}
