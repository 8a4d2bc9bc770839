import java.net.HttpURLConnection;
import java.net.URL;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.api.ResourceManagerAdministrationProtocol;
import org.apache.hadoop.yarn.server.api.ResourceTracker;
import org.apache.hadoop.yarn.server.api.ServerRMProxy;
import org.apache.hadoop.yarn.server.api.protocolrecords.RegisterNodeManagerRequest;
import org.apache.hadoop.yarn.util.Apps;
import org.apache.hadoop.yarn.util.Records;

/** Drives a scheduler with Hadoop's own client classes, and prints what it sees. */
public final class SchedulerClient {
  private static final YarnConfiguration CONF = new YarnConfiguration();
  private static final YarnClient YARN = YarnClient.createYarnClient();

  public static void main(String[] args) throws Exception {
    YARN.init(CONF);
    YARN.start();
    switch (args[0]) {
      case "submit" -> System.out.println(submit(Integer.parseInt(args[1]), args[2]));
      case "run" -> printEnd(submit(Integer.parseInt(args[1]), args[2]));
      case "master" -> actAsMaster();
      case "every-port" -> tryEveryPort();
      default -> throw new IllegalArgumentException(args[0]);
    }
    System.exit(0);
  }

  /** Submits a shell command as a master, or with no command an unmanaged master. */
  private static ApplicationId submit(int memoryMb, String command) throws Exception {
    ApplicationSubmissionContext context =
        YARN.createApplication().getApplicationSubmissionContext();
    context.setApplicationName("errand");
    context.setApplicationType("SHELL");
    context.setResource(Resource.newInstance(memoryMb, 1));
    context.setUnmanagedAM(command == null);
    List<String> commands = command == null ? List.of() : List.of(command);
    context.setAMContainerSpec(
        ContainerLaunchContext.newInstance(Map.of(), Map.of(), commands, null, null, null));
    return YARN.submitApplication(context);
  }

  private static void printEnd(ApplicationId id) throws Exception {
    ApplicationReport report = YARN.getApplicationReport(id);
    while (!Apps.isApplicationFinalState(report.getYarnApplicationState())) {
      Thread.sleep(50);
      report = YARN.getApplicationReport(id);
    }
    System.out.printf(
        "%s %s after %d attempts: %s%n",
        report.getYarnApplicationState(),
        report.getFinalApplicationStatus(),
        YARN.getApplicationAttempts(id).size(),
        report.getDiagnostics());
  }

  private static void actAsMaster() throws Exception {
    ApplicationId id = submit(0, null);
    Token<?> token = YARN.getAMRMToken(id);
    Token<?> forged = token.copyToken();
    forged.setPassword(new byte[20]);
    print("forged", () -> register(forged));

    AMRMClient<ContainerRequest> master = register(token);
    master.addContainerRequest(request(1536));
    print("granted", () -> master.allocate(0).getAllocatedContainers().get(0).getResource());
    print("node", () -> YARN.getNodeReports(NodeState.RUNNING).get(0).getUsed());
    print("queue", () -> YARN.getQueueInfo("default").getCurrentCapacity());
    master.addContainerRequest(request(4097));
    print("oversized", () -> master.allocate(0));
    master.unregisterApplicationMaster(FinalApplicationStatus.SUCCEEDED, "done", "");
    printEnd(id);
    print("ended", () -> register(token));
  }

  private static ContainerRequest request(int memoryMb) {
    Priority priority = Priority.newInstance(1);
    return new ContainerRequest(Resource.newInstance(memoryMb, 1), null, null, priority);
  }

  private static AMRMClient<ContainerRequest> register(Token<?> token) throws Exception {
    UserGroupInformation user = UserGroupInformation.createRemoteUser("master");
    user.addToken(token);
    java.security.PrivilegedExceptionAction<AMRMClient<ContainerRequest>> connect =
        () -> {
          AMRMClient<ContainerRequest> master = AMRMClient.createAMRMClient();
          master.init(CONF);
          master.start();
          master.registerApplicationMaster("localhost", 0, "");
          return master;
        };
    return user.doAs(connect);
  }

  private static void tryEveryPort() throws Exception {
    print("client", () -> submit(128, "true"));
    print("master", () -> register(new Token<>()));
    RegisterNodeManagerRequest node = Records.newRecord(RegisterNodeManagerRequest.class);
    node.setNodeId(NodeId.newInstance("localhost", 1));
    node.setResource(Resource.newInstance(1024, 1));
    ResourceTracker tracker = ServerRMProxy.createRMProxy(CONF, ResourceTracker.class);
    print("tracker", () -> tracker.registerNodeManager(node));
    ResourceManagerAdministrationProtocol admin =
        ClientRMProxy.createRMProxy(CONF, ResourceManagerAdministrationProtocol.class);
    print("admin", () -> admin.getGroupsForUser("root"));
    URL page = new URL("http://" + CONF.get(YarnConfiguration.RM_WEBAPP_ADDRESS) + "/proxy/");
    print("web", () -> ((HttpURLConnection) page.openConnection()).getResponseCode());
  }

  /** One line: the label, and the call's result or exception. */
  private static void print(String label, Callable<?> call) {
    Object outcome;
    try {
      outcome = call.call();
    } catch (java.lang.reflect.UndeclaredThrowableException wrapped) {
      outcome = wrapped.getCause();
    } catch (Exception exception) {
      outcome = exception;
    }
    System.out.println(label + ": " + String.valueOf(outcome).replace('\n', ' '));
  }
}
