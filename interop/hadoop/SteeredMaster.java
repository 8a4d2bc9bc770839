import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.PrivilegedExceptionAction;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;

/** An unmanaged application master on Hadoop's own clients, which does what a test tells it to. */
public class SteeredMaster {
  private static final long PATIENCE_NANOS = 180_000_000_000L;

  private final YarnClient client = YarnClient.createYarnClient();
  private final AMRMClient<ContainerRequest> scheduler = AMRMClient.createAMRMClient();
  private final NMClient node = NMClient.createNMClient();
  private final Map<String, Container> granted = new HashMap<>();
  private final Map<String, ContainerStatus> completed = new HashMap<>();
  private Container newest;

  public static void main(String[] arguments) throws Exception {
    Commands.serve(Integer.parseInt(arguments[0]), new SteeredMaster()::run);
  }

  private SteeredMaster() throws Exception {
    YarnConfiguration conf = new YarnConfiguration();
    for (var service : List.of(client, scheduler, node)) {
      service.init(conf);
    }
    client.start();
    var application = client.createApplication().getApplicationSubmissionContext();
    application.setUnmanagedAM(true);
    application.setAMContainerSpec(
        ContainerLaunchContext.newInstance(null, null, null, null, null, null));
    ApplicationId id = client.submitApplication(application);
    while (client.getApplicationAttempts(id).stream()
        .map(ApplicationAttemptReport::getYarnApplicationAttemptState)
        .noneMatch(YarnApplicationAttemptState.LAUNCHED::equals)) {
      Thread.sleep(100);
    }
    UserGroupInformation.getCurrentUser().addToken(client.getAMRMToken(id));
    scheduler.start();
    node.start();
    scheduler.registerApplicationMaster("localhost", 0, "");
  }

  private synchronized Object run(String verb, Commands.Arguments arguments) throws Exception {
    String id = arguments.text("id");
    Container container = granted.get(id);
    switch (verb) {
      case "grant" -> {
        return grant(arguments.number("memory")).getId();
      }
      case "stock" -> {
        stock(arguments.number("count"), arguments.number("memory"));
        return String.join(" ", granted.keySet());
      }
      case "submit" -> {
        return submit(arguments.text("user"), context(arguments));
      }
      case "outlast" -> await(() -> hasEnded(ApplicationId.fromString(id)) ? id : null);
      case "launch" -> {
        return launch(arguments.number("port"), context(arguments));
      }
      case "start" -> start(container, context(arguments));
      case "stop" -> node.stopContainer(container.getId(), container.getNodeId());
      case "release" -> scheduler.releaseAssignedContainer(container.getId());
      case "terminate" ->
          client.signalToContainer(container.getId(), SignalContainerCommand.GRACEFUL_SHUTDOWN);
      case "resize" -> resize(container, arguments.number("memory"));
      case "status" -> {
        ContainerStatus status = node.getContainerStatus(container.getId(), container.getNodeId());
        return status.getState() + " " + status.getCapability().getMemorySize();
      }
      case "wait" -> {
        return await(() -> completed.get(id)).getExitStatus();
      }
      case "finish" -> scheduler.unregisterApplicationMaster(FinalApplicationStatus.SUCCEEDED, "", "");
      default -> throw new IllegalArgumentException(verb);
    }
    return "";
  }

  private Container grant(int memory) throws Exception {
    var request =
        new ContainerRequest(Resource.newInstance(memory, 1), null, null, Priority.newInstance(0));
    newest = null;
    scheduler.addContainerRequest(request);
    await(() -> newest);
    scheduler.removeContainerRequest(request);
    // Sent later, the withdrawal would be refused as too large once the nodes have shrunk.
    heartbeat();
    return newest;
  }

  /** Gets many containers at once, for {@link #launch}. */
  private void stock(int count, int memory) throws Exception {
    Resource size = Resource.newInstance(memory, 1);
    for (int asked = 0; asked < count; asked++) {
      scheduler.addContainerRequest(new ContainerRequest(size, null, null, Priority.newInstance(0)));
    }
    await(() -> granted.size() < count ? null : granted);
  }

  /** Submits an application of another user, whose master is the given container. */
  private ApplicationId submit(String user, ContainerLaunchContext context) throws Exception {
    PrivilegedExceptionAction<ApplicationId> submit =
        () -> {
          try (YarnClient own = YarnClient.createYarnClient()) {
            own.init(client.getConfig());
            own.start();
            var application = own.createApplication().getApplicationSubmissionContext();
            application.setAMContainerSpec(context);
            application.setResource(Resource.newInstance(128, 1));
            application.setMaxAppAttempts(1);
            ApplicationId id = application.getApplicationId();
            try {
              own.submitApplication(application);
            } catch (YarnException failed) {
              // The client also throws if the master has run and ended before its first look.
              if (own.getApplicationAttempts(id).isEmpty()) {
                throw failed;
              }
            }
            return id;
          }
        };
    return UserGroupInformation.createRemoteUser(user).doAs(submit);
  }

  private boolean hasEnded(ApplicationId id) throws Exception {
    return client.getApplicationReport(id).getFinishTime() > 0;
  }

  /** Starts any container on the node at `port`. Returns when it asked, in epoch microseconds. */
  private long launch(int port, ContainerLaunchContext context) throws Exception {
    Container container =
        granted.values().stream().filter(it -> it.getNodeId().getPort() == port).findAny().get();
    granted.remove(container.getId().toString());
    Instant asked = Instant.now();
    node.startContainer(container, context);
    return ChronoUnit.MICROS.between(Instant.EPOCH, asked);
  }

  /** With a client of its own, since one that has started a container will not ask again. */
  private void start(Container container, ContainerLaunchContext context) throws Exception {
    try (NMClient starter = NMClient.createNMClient()) {
      starter.init(node.getConfig());
      starter.start();
      starter.cleanupRunningContainersOnStop(false);
      starter.startContainer(container, context);
    }
  }

  /** The node hears of a decrease from the ResourceManager, and of an increase from here. */
  private void resize(Container container, int memory) throws Exception {
    boolean grows = memory > container.getResource().getMemorySize();
    var type = grows ? ContainerUpdateType.INCREASE_RESOURCE : ContainerUpdateType.DECREASE_RESOURCE;
    Resource size = Resource.newInstance(memory, 1);
    newest = null;
    scheduler.requestContainerUpdate(
        container,
        UpdateContainerRequest.newInstance(
            container.getVersion(), container.getId(), type, size, null));
    await(() -> newest);
    if (grows) {
      node.updateContainerResource(newest);
    }
  }

  /**
   * Takes `command`, `env.NAME=VALUE` and `link.NAME=TYPE VISIBILITY PATH [PATTERN]`. In a path, a
   * plus stands for a space and `:` at the start leaves the scheme out. `staged=URL` links each file
   * of that folder as Spark would, and `service.NAME=HEX` is the data for an auxiliary service.
   */
  private ContainerLaunchContext context(Commands.Arguments arguments) throws Exception {
    Map<String, String> environment = new TreeMap<>();
    arguments.withPrefix("env.").forEach((key, value) -> environment.put(key.substring(4), value));
    Map<String, LocalResource> resources = new TreeMap<>();
    for (var link : arguments.withPrefix("link.").entrySet()) {
      String[] words = link.getValue().split(" ");
      String path = words[2].replace('+', ' ').replaceFirst("^:", "");
      Path file = Path.of(path).normalize();
      resources.put(
          link.getKey().substring(5),
          LocalResource.newInstance(
              URL.newInstance(words[2].startsWith(":") ? null : "file", null, -1, path),
              LocalResourceType.valueOf(words[0]),
              LocalResourceVisibility.valueOf(words[1]),
              1,
              Files.exists(file) ? Files.getLastModifiedTime(file).toMillis() : 1,
              words.length > 3 ? words[3] : null));
    }
    if (arguments.text("staged") != null) {
      resources.putAll(filesIn(new org.apache.hadoop.fs.Path(arguments.text("staged"))));
    }
    Map<String, ByteBuffer> services = new TreeMap<>();
    for (var service : arguments.withPrefix("service.").entrySet()) {
      byte[] data = HexFormat.of().parseHex(service.getValue());
      services.put(service.getKey().substring(8), ByteBuffer.wrap(data));
    }
    List<String> command = List.of(arguments.text("command"));
    return ContainerLaunchContext.newInstance(resources, environment, command, services, null, null);
  }

  private Map<String, LocalResource> filesIn(org.apache.hadoop.fs.Path folder) throws Exception {
    Map<String, LocalResource> resources = new TreeMap<>();
    for (var file : folder.getFileSystem(client.getConfig()).listStatus(folder)) {
      String name = file.getPath().getName();
      resources.put(
          name,
          LocalResource.newInstance(
              URL.fromPath(file.getPath()),
              name.endsWith(".zip") ? LocalResourceType.ARCHIVE : LocalResourceType.FILE,
              LocalResourceVisibility.PRIVATE,
              file.getLen(),
              file.getModificationTime()));
    }
    return resources;
  }

  private <T> T await(Callable<T> probe) throws Exception {
    long start = System.nanoTime();
    while (probe.call() == null) {
      if (System.nanoTime() - start > PATIENCE_NANOS) {
        throw new IllegalStateException("the ResourceManager never said so");
      }
      Thread.sleep(50);
      heartbeat();
    }
    return probe.call();
  }

  private void heartbeat() throws Exception {
    AllocateResponse news = scheduler.allocate(0);
    news.getAllocatedContainers().forEach(this::remember);
    news.getUpdatedContainers().forEach(update -> remember(update.getContainer()));
    for (ContainerStatus status : news.getCompletedContainersStatuses()) {
      completed.put(status.getContainerId().toString(), status);
    }
  }

  private void remember(Container container) {
    granted.put(container.getId().toString(), container);
    newest = container;
  }
}
