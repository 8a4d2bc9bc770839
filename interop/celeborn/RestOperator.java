import java.util.List;
import org.apache.celeborn.rest.v1.master.ApplicationApi;
import org.apache.celeborn.rest.v1.master.MasterApi;
import org.apache.celeborn.rest.v1.master.ShuffleApi;
import org.apache.celeborn.rest.v1.master.WorkerApi;
import org.apache.celeborn.rest.v1.master.invoker.ApiClient;
import org.apache.celeborn.rest.v1.model.*;

/** Gives orders with Celeborn's own REST client: RestOperator MASTER_URL WORKER_URL TOKEN. */
public class RestOperator {
  public static void main(String[] arguments) throws Exception {
    String login = "Bearer " + arguments[2];
    ApiClient client = new ApiClient().setBasePath(arguments[0]).addDefaultHeader("Authorization", login);
    WorkerApi workers = new WorkerApi(client);
    WorkerData data = workers.getWorkers().getWorkers().get(0);
    List<WorkerId> ids =
        List.of(
            new WorkerId()
                .host(data.getHost())
                .rpcPort(data.getRpcPort())
                .pushPort(data.getPushPort())
                .fetchPort(data.getFetchPort())
                .replicatePort(data.getReplicatePort()));

    MasterInfoResponse group = new MasterApi(client).getMasterGroupInfo();
    System.out.printf("leader %s of %d, ", group.getLeader().getId(), group.getMasterCommitInfo().size());
    workers.excludeWorker(new ExcludeWorkerRequest().add(ids));
    System.out.printf("%d excluded, ", workers.getWorkers().getManualExcludedWorkers().size());
    workers.excludeWorker(new ExcludeWorkerRequest().remove(ids));
    System.out.printf("then %d, ", workers.getWorkers().getManualExcludedWorkers().size());
    workers.sendWorkerEvent(
        new SendWorkerEventRequest().eventType(SendWorkerEventRequest.EventTypeEnum.DECOMMISSIONTHENIDLE).workers(ids));
    // The worker may already have obeyed.
    List<WorkerEventData> pending = workers.getWorkerEvents().getWorkerEvents();
    boolean isIdle = workers.getWorkers().getWorkers().get(0).getWorkerState().equals("Idle");
    System.out.printf("order %s, ", isIdle ? "DecommissionThenIdle" : pending.get(0).getEvent().getEventType());
    workers.removeWorkersUnavailableInfo(new RemoveWorkersUnavailableInfoRequest().workers(ids));
    new ApplicationApi(client).deleteApps(new DeleteAppsRequest().apps(List.of("job")));
    System.out.printf("%d shuffles%n", new ShuffleApi(client).getShuffles().getShuffleIds().size());

    var ofWorker = new org.apache.celeborn.rest.v1.worker.invoker.ApiClient().setBasePath(arguments[1]);
    new org.apache.celeborn.rest.v1.worker.WorkerApi(ofWorker.addDefaultHeader("Authorization", login))
        .workerExit(new WorkerExitRequest().type(WorkerExitRequest.TypeEnum.GRACEFUL));
  }
}
