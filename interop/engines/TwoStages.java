import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.LongStream;
import org.apache.spark.HashPartitioner;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.util.CollectionAccumulator;
import scala.Tuple2;

/**
 * Writes and reads a shuffle, and reads it again once the file GO exists: TwoStages GO RECORDS
 * TASKS. With dynamic allocation it waits in between until the writers are gone. It also compiles
 * for Java 8 and Spark 2.4.
 */
public final class TwoStages {
  public static void main(String[] args) throws Exception {
    long records = Long.parseLong(args[1]);
    int tasks = Integer.parseInt(args[2]);
    SparkConf conf = new SparkConf().setAppName("two stages");
    JavaSparkContext spark = new JavaSparkContext(conf);
    CollectionAccumulator<String> writers = spark.sc().collectionAccumulator();
    CollectionAccumulator<String> readers = spark.sc().collectionAccumulator();
    AtomicInteger failures = new AtomicInteger();
    spark.sc().addSparkListener(countFailures(failures));
    List<Integer> maps = new ArrayList<>();
    while (maps.size() < tasks) {
      maps.add(maps.size());
    }
    JavaPairRDD<Long, Long> shuffled =
        spark
            .parallelize(maps, tasks)
            .flatMapToPair(
                map -> {
                  writers.add(node());
                  return LongStream.range(records * map / tasks, records * (map + 1) / tasks)
                      .mapToObj(key -> new Tuple2<>(key, key))
                      .iterator();
                })
            .partitionBy(new HashPartitioner(tasks));
    shuffled.foreachPartition(
        pairs -> {
          pairs.forEachRemaining(pair -> {});
          readers.add(node());
        });
    while (conf.getBoolean("spark.dynamicAllocation.enabled", false)
        && spark.sc().getExecutorMemoryStatus().size() > 1) {
      Thread.sleep(100);
    }
    System.out.printf("written on %d nodes and read on %d%n", distinct(writers), distinct(readers));
    while (!Files.exists(Paths.get(args[0]))) {
      Thread.sleep(100);
    }
    long sum = shuffled.map(pair -> pair._2()).reduce((a, b) -> a + b);
    if (conf.getBoolean("spark.shuffle.service.removeShuffle", false)) {
      spark.sc().cleaner().get().doCleanupShuffle(0, true);
    }
    spark.stop();
    System.out.printf(
        "sum %d from %d map tasks, with %s failed tasks%n", sum, writers.value().size(), failures);
  }

  private static String node() {
    return System.getenv("NM_HOST") + ":" + System.getenv("NM_PORT");
  }

  private static long distinct(CollectionAccumulator<String> nodes) {
    return nodes.value().stream().distinct().count();
  }

  private static SparkListener countFailures(AtomicInteger failures) {
    return new SparkListener() {
      @Override
      public void onTaskEnd(SparkListenerTaskEnd task) {
        failures.addAndGet(task.taskInfo().successful() ? 0 : 1);
      }
    };
  }
}
