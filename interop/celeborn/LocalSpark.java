import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.apache.spark.HashPartitioner;
import org.apache.spark.SparkConf;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerStageCompleted;
import org.apache.spark.scheduler.SparkListenerStageSubmitted;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import scala.Tuple2;

/** One shuffle on Spark in local mode, which a test can catch in any phase to inject a fault. */
public final class LocalSpark {
  private static final int MAPS = 4;
  private static final int PARTITIONS = 6;
  private static final int RECORDS_PER_MAP = 3000;
  private static final int RECORD_BYTES = 2048;
  private static final int TRICKLE_MILLISECONDS = 10;

  private static volatile Job job;

  public static void main(String[] arguments) throws Exception {
    Commands.serve(Integer.parseInt(arguments[0]), LocalSpark::run);
  }

  private static Object run(String verb, Commands.Arguments arguments) throws Exception {
    switch (verb) {
      case "prepare" -> job = new Job(arguments);
      case "run" -> {
        return job.run();
      }
      case "await" -> job.reached.await();
      case "release" -> job.released.countDown();
      default -> throw new IllegalArgumentException("no such command: " + verb);
    }
    return "";
  }

  private static Iterator<Tuple2<Integer, byte[]>> records(int map) {
    boolean doomed =
        job.phase.equals("Retrying") && map == 0 && TaskContext.get().attemptNumber() == 0;
    return IntStream.range(0, RECORDS_PER_MAP)
        .mapToObj(
            record -> {
              job.beforeWriting(record);
              if (doomed && record == RECORDS_PER_MAP - 1) {
                job.hold(Long.MAX_VALUE);
                throw new IllegalStateException("this attempt is meant to fail");
              }
              int key = map * RECORDS_PER_MAP + record;
              byte[] value = new byte[RECORD_BYTES];
              new SplittableRandom(doomed ? ~key : key).nextBytes(value);
              return new Tuple2<>(key, value);
            })
        .iterator();
  }

  /** A sum, so that the order of the records does not matter but a lost or doubled one does. */
  private static Iterator<Long> checksum(Iterator<Tuple2<Integer, byte[]>> records) {
    long sum = 0;
    while (records.hasNext()) {
      Tuple2<Integer, byte[]> record = records.next();
      job.afterReading();
      sum += new SplittableRandom(31L * record._1() + Arrays.hashCode(record._2())).nextLong();
    }
    return Collections.singleton(sum).iterator();
  }

  private static final class Job extends SparkListener {
    final SparkConf conf = new SparkConf().setMaster("local[2]").setAppName("shuffle");
    final String phase;
    final CountDownLatch reached = new CountDownLatch(1);
    final CountDownLatch released = new CountDownLatch(1);
    final AtomicInteger stagesStarted = new AtomicInteger();
    final AtomicInteger tasksFailed = new AtomicInteger();

    Job(Commands.Arguments arguments) {
      arguments.withPrefix("spark.").forEach(conf::set);
      phase = arguments.text("phase");
    }

    /** Gives the checksum, the number of stages run again, and the number of failed tasks. */
    String run() {
      long sum;
      // Closing the context delivers the last events.
      try (JavaSparkContext spark = new JavaSparkContext(conf)) {
        spark.sc().addSparkListener(this);
        List<Integer> maps = new ArrayList<>(IntStream.range(0, MAPS).boxed().toList());
        sum =
            spark
                .parallelize(maps, MAPS)
                .flatMapToPair(LocalSpark::records)
                .partitionBy(new HashPartitioner(PARTITIONS))
                .mapPartitions(LocalSpark::checksum)
                .reduce(Long::sum);
      } finally {
        reached.countDown();
      }
      return sum + " " + (stagesStarted.get() - 2) + " " + tasksFailed.get();
    }

    /** Until the release, pushes go on slowly and no map ends. */
    void beforeWriting(int record) {
      if (phase.equals("Pushing") && record >= RECORDS_PER_MAP / 5) {
        hold(record == RECORDS_PER_MAP - 1 ? Long.MAX_VALUE : TRICKLE_MILLISECONDS);
      }
    }

    void afterReading() {
      if (phase.equals("Reading")) {
        hold(Long.MAX_VALUE);
      }
    }

    void hold(long milliseconds) {
      reached.countDown();
      try {
        released.await(milliseconds, TimeUnit.MILLISECONDS);
      } catch (InterruptedException interrupted) {
        throw new IllegalStateException(interrupted);
      }
    }

    @Override
    public void onStageSubmitted(SparkListenerStageSubmitted stage) {
      stagesStarted.incrementAndGet();
    }

    @Override
    public void onStageCompleted(SparkListenerStageCompleted stage) {
      if (phase.equals("Committing")) {
        reached.countDown();
      }
    }

    @Override
    public void onTaskEnd(SparkListenerTaskEnd task) {
      if (!task.taskInfo().successful()) {
        tasksFailed.incrementAndGet();
      }
    }
  }
}
