import java.io.BufferedInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.BitSet;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import org.apache.celeborn.client.LifecycleManager;
import org.apache.celeborn.client.ShuffleClientImpl;
import org.apache.celeborn.client.read.MetricsCallback;
import org.apache.celeborn.common.CelebornConf;

/**
 * Pushes and reads through Celeborn's stock client, without Spark. Each batch's bytes follow from
 * its position, so a read checks that it got every batch once and nothing else.
 *
 * <p>The few client methods whose signatures differ between releases are called by reflection.
 */
public final class ShuffleDriver {
  private static final Map<String, Application> APPLICATIONS = new ConcurrentHashMap<>();

  public static void main(String[] arguments) throws IOException {
    Commands.serve(Integer.parseInt(arguments[0]), ShuffleDriver::run);
  }

  private static Object run(String verb, Commands.Arguments arguments) throws Exception {
    String id = arguments.text("application");
    if (verb.equals("start")) {
      CelebornConf conf = new CelebornConf();
      arguments.withPrefix("celeborn.").forEach(conf::set);
      APPLICATIONS.put(id, new Application(id, conf));
      return "";
    }
    Application application = APPLICATIONS.get(id);
    switch (verb) {
      case "push" -> new Shuffle(application, arguments).push();
      case "end" -> new Shuffle(application, arguments).endMaps();
      case "awaitCommit" ->
          application.manager.commitManager().waitStageEnd(arguments.number("shuffle"));
      case "read" -> {
        return new Shuffle(application, arguments).read();
      }
      case "unregister" -> application.manager.unregisterShuffle(arguments.number("shuffle"));
      case "quota" -> {
        return application.manager.checkQuota().reason();
      }
      case "interruption" -> {
        return application.interruption;
      }
      case "locationRequests" -> {
        return application.locationRequests;
      }
      case "stop" -> APPLICATIONS.remove(id).stop();
      default -> throw new IllegalArgumentException("no such command: " + verb);
    }
    return "";
  }

  private static final class Application {
    final LifecycleManager manager;
    final ShuffleClientImpl client;
    final AtomicLong locationRequests = new AtomicLong();
    volatile String interruption = "";

    Application(String id, CelebornConf conf) throws ReflectiveOperationException {
      manager =
          new LifecycleManager(id, conf) {
            // An override from 0.6 on. Under Spark it would cancel the application's stages.
            public void cancelAllActiveStages(String reason) {
              interruption = reason;
            }
          };
      countLocationRequests();
      client = new ShuffleClientImpl(id, conf, manager.getUserIdentifier());
      client.setupLifecycleManagerRef(manager.getHost(), manager.getPort());
    }

    /** The driver has no such counter, but it files each request with one look-up in this map. */
    private void countLocationRequests() throws ReflectiveOperationException {
      Object changes = opened(LifecycleManager.class, "changePartitionManager").get(manager);
      Map<Object, Object> counting =
          new ConcurrentHashMap<>() {
            @Override
            public Object computeIfAbsent(Object shuffle, Function<Object, ?> create) {
              locationRequests.incrementAndGet();
              return super.computeIfAbsent(shuffle, create);
            }
          };
      opened(changes.getClass(), "changePartitionRequests").set(changes, counting);
    }

    /** Scala gives some private fields a prefix. */
    private static Field opened(Class<?> owner, String name) {
      Field field =
          Arrays.stream(owner.getDeclaredFields())
              .filter(candidate -> candidate.getName().endsWith(name))
              .findFirst()
              .orElseThrow();
      field.setAccessible(true);
      return field;
    }

    void stop() {
      client.shutdown();
      manager.stop();
    }

    /** Calls the first of `names` that the client has, in its form with the fewest parameters. */
    Object call(String[] names, Caller caller) throws Exception {
      for (String name : names) {
        Method shortest = null;
        for (Method method : ShuffleClientImpl.class.getMethods()) {
          if (method.getName().equals(name)
              && (shortest == null || method.getParameterCount() < shortest.getParameterCount())) {
            shortest = method;
          }
        }
        if (shortest != null) {
          return shortest.invoke(client, caller.arguments(shortest.getParameterCount()));
        }
      }
      throw new NoSuchMethodException(String.join(" or ", names));
    }
  }

  private interface Caller {
    Object[] arguments(int count);
  }

  private static final class Shuffle {
    // From 0.7.0 on, only the forms with a CRC feed the integrity check.
    private static final String[] PUSH = {"pushDataWithCRC", "pushData"};
    private static final String[] MERGE = {"mergeDataWithCRC", "mergeData"};
    private static final String[] END = {"mapperEnd"};
    private static final String[] READ = {"readPartition"};

    private final Application application;
    private final int id;
    private final int maps;
    private final int partitions;
    private final int batches;
    private final int batchBytes;
    private final boolean merged;
    private final int firstMap;
    private final int endMap;

    Shuffle(Application application, Commands.Arguments arguments) {
      this.application = application;
      id = arguments.number("shuffle");
      maps = arguments.number("maps");
      partitions = arguments.number("partitions");
      batches = arguments.number("batches");
      batchBytes = arguments.number("batchBytes");
      merged = Boolean.parseBoolean(arguments.text("merged"));
      firstMap = arguments.number("firstMap");
      endMap = arguments.number("endMap");
    }

    void push() throws Exception {
      for (int map = firstMap; map < endMap; map++) {
        for (int sequence = 0; sequence < batches; sequence++) {
          for (int partition = 0; partition < partitions; partition++) {
            byte[] batch = batch(partition, map * batches + sequence);
            Object[] push = {id, map, 0, partition, batch, 0, batch.length, maps, partitions};
            application.call(merged ? MERGE : PUSH, count -> push);
          }
        }
        if (merged) {
          application.client.pushMergedData(id, map, 0);
        }
      }
    }

    void endMaps() throws Exception {
      for (int map = firstMap; map < endMap; map++) {
        Object[] end = {id, map, 0, maps, partitions};
        application.call(END, count -> Arrays.copyOf(end, count));
      }
    }

    long read() throws Exception {
      BitSet expected = new BitSet();
      expected.set(firstMap * batches, endMap * batches);
      for (int partition = 0; partition < partitions; partition++) {
        BitSet found = readPartition(partition);
        if (!found.equals(expected)) {
          throw new IOException("partition " + partition + " has " + found + ", not " + expected);
        }
      }
      return (long) partitions * expected.cardinality() * batchBytes;
    }

    private BitSet readPartition(int partition) throws Exception {
      int end = firstMap == 0 && endMap == maps ? Integer.MAX_VALUE : endMap;
      Object metrics =
          Proxy.newProxyInstance(
              MetricsCallback.class.getClassLoader(),
              new Class<?>[] {MetricsCallback.class},
              (proxy, method, arguments) -> null);
      Object[] withTask = {id, partition, 0, 0L, firstMap, end, metrics};
      Object[] withoutTask = {id, partition, 0, firstMap, end, metrics};
      Object stream =
          application.call(READ, count -> count == withTask.length ? withTask : withoutTask);
      BitSet found = new BitSet();
      try (var input = new BufferedInputStream((InputStream) stream)) {
        for (byte[] batch; (batch = input.readNBytes(batchBytes)).length > 0; ) {
          int number = ByteBuffer.wrap(batch).getInt();
          if (!Arrays.equals(batch, batch(partition, number)) || found.get(number)) {
            throw new IOException("partition " + partition + " has a wrong batch " + number);
          }
          found.set(number);
        }
      }
      return found;
    }

    private byte[] batch(int partition, int number) {
      byte[] batch = new byte[batchBytes];
      new SplittableRandom(((long) id << 52) ^ ((long) partition << 30) ^ number).nextBytes(batch);
      ByteBuffer.wrap(batch).putInt(number);
      return batch;
    }
  }
}
