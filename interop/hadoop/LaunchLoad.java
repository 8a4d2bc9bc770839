import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.YarnApplicationAttemptState;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/**
 * An unmanaged application master that loads a node: LaunchLoad FOLDER TIMED HELD.
 *
 * <p>It times TIMED launches, one by one. Once FOLDER/hold exists, it starts HELD containers of ten
 * idle processes each. The application stays until it is killed or expires.
 */
public class LaunchLoad {
  private static final String TEN_PROCESSES =
      "for _ in {1..9}; do sleep 900 & done; touch %s; exec sleep 900";
  private static final long PATIENCE_NANOS = 180_000_000_000L;

  public static void main(String[] arguments) throws Exception {
    Path folder = Path.of(arguments[0]);
    int timed = Integer.parseInt(arguments[1]);
    int held = Integer.parseInt(arguments[2]);
    YarnConfiguration conf = new YarnConfiguration();
    submit(conf);
    Deque<Container> granted = allocate(conf, timed + held);
    NMClient node = NMClient.createNMClient();
    node.init(conf);
    node.start();

    for (int count = 0; count < timed; count++) {
      Path clock = folder.resolve("clock-" + count);
      // The launch script reads the command once before the shell that runs it does.
      ContainerLaunchContext context = running("echo \\$EPOCHREALTIME >" + clock);
      Instant asked = Instant.now();
      node.startContainer(granted.pop(), context);
      await(clock);
      double started = Double.parseDouble(Files.readString(clock).replace(',', '.'));
      double seconds = started - asked.getEpochSecond() - asked.getNano() / 1e9;
      System.out.println("launched in " + seconds * 1e3);
    }
    System.out.println("timed all");

    await(folder.resolve("hold"));
    for (int count = 0; count < held; count++) {
      Path mark = folder.resolve("held-" + count);
      node.startContainer(granted.pop(), running(TEN_PROCESSES.formatted(mark)));
      await(mark);
    }
    System.out.println("holding");
    System.exit(0);
  }

  private static void submit(YarnConfiguration conf) throws Exception {
    YarnClient client = YarnClient.createYarnClient();
    client.init(conf);
    client.start();
    ApplicationSubmissionContext application =
        client.createApplication().getApplicationSubmissionContext();
    application.setUnmanagedAM(true);
    application.setAMContainerSpec(running("true"));
    ApplicationId id = client.submitApplication(application);
    while (client.getApplicationAttempts(id).stream()
        .noneMatch(a -> a.getYarnApplicationAttemptState() == YarnApplicationAttemptState.LAUNCHED)) {
      Thread.sleep(100);
    }
    UserGroupInformation.getCurrentUser().addToken(client.getAMRMToken(id));
  }

  private static Deque<Container> allocate(YarnConfiguration conf, int count) throws Exception {
    AMRMClient<ContainerRequest> scheduler = AMRMClient.createAMRMClient();
    scheduler.init(conf);
    scheduler.start();
    scheduler.registerApplicationMaster("localhost", 0, "");
    for (int asked = 0; asked < count; asked++) {
      scheduler.addContainerRequest(
          new ContainerRequest(Resource.newInstance(128, 1), null, null, Priority.newInstance(0)));
    }
    Deque<Container> granted = new ArrayDeque<>();
    while (granted.size() < count) {
      granted.addAll(scheduler.allocate(0).getAllocatedContainers());
      Thread.sleep(100);
    }
    return granted;
  }

  private static ContainerLaunchContext running(String command) {
    return ContainerLaunchContext.newInstance(
        Map.of(), Map.of(), List.of(command), null, null, null);
  }

  /** Returns a little after the file appears, when the node has dealt with the launch. */
  private static void await(Path file) throws InterruptedException {
    long start = System.nanoTime();
    while (!Files.exists(file)) {
      if (System.nanoTime() - start > PATIENCE_NANOS) {
        System.err.println(file + " never appeared");
        System.exit(1);
      }
      Thread.sleep(20);
    }
    Thread.sleep(30);
  }
}
