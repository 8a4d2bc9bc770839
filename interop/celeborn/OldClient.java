import org.apache.celeborn.client.LifecycleManager;
import org.apache.celeborn.common.CelebornConf;

/** Makes the first call that an application of Celeborn 0.2 makes, and lets it log the answer. */
public final class OldClient {
  public static void main(String[] arguments) {
    CelebornConf conf = new CelebornConf();
    conf.set("celeborn.master.endpoints", arguments[0]);
    conf.set("celeborn.client.maxRetries", "1");
    new LifecycleManager("old", conf).checkQuota();
    System.exit(0);
  }
}
