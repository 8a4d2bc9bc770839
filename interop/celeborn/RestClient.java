import org.apache.celeborn.rest.v1.master.ApplicationApi;
import org.apache.celeborn.rest.v1.master.ConfApi;
import org.apache.celeborn.rest.v1.master.ShuffleApi;
import org.apache.celeborn.rest.v1.master.WorkerApi;
import org.apache.celeborn.rest.v1.master.invoker.ApiClient;

/** Reads a master and a worker with Celeborn's own REST client: RestClient MASTER_URL WORKER_URL. */
public class RestClient {
  public static void main(String[] arguments) throws Exception {
    readMaster(arguments[0]);
    readWorker(arguments[1]);
  }

  private static void readMaster(String url) throws Exception {
    ApiClient client = new ApiClient().setBasePath(url);
    WorkerApi workers = new WorkerApi(client);
    ApplicationApi applications = new ApplicationApi(client);
    new ConfApi(client).getConf();
    workers.getWorkerEvents();
    applications.getApplicationsInfo();
    applications.getApplicationHostNames();
    System.out.printf(
        "master: %d workers in %d racks, %s of %s%n",
        workers.getWorkers().getWorkers().size(),
        workers.getWorkersTopology().getTopologies().size(),
        new ShuffleApi(client).getShuffles().getShuffleIds(),
        applications.getApplications().getApplications().get(0).getAppId());
  }

  private static void readWorker(String url) throws Exception {
    var client = new org.apache.celeborn.rest.v1.worker.invoker.ApiClient().setBasePath(url);
    var worker = new org.apache.celeborn.rest.v1.worker.WorkerApi(client);
    var shuffles = new org.apache.celeborn.rest.v1.worker.ShuffleApi(client);
    var applications = new org.apache.celeborn.rest.v1.worker.ApplicationApi(client);
    new org.apache.celeborn.rest.v1.worker.ConfApi(client).getConf();
    worker.unavailablePeers();
    System.out.printf(
        "worker: %s, %s of %s, open %s%n",
        worker.getWorkerInfo().getWorkerState(),
        shuffles.getShuffles().getShuffleIds(),
        applications.getApplicationList().getApplications(),
        shuffles.getShufflePartitions().getPrimaryPartitions().get("job-7").keySet());
  }
}
