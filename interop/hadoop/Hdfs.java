import java.io.File;
import org.apache.commons.io.FileUtils;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.protocol.HdfsConstants.DatanodeReportType;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/** Formats a file system, and runs its stock NameNodes and one DataNode in a single JVM. */
public class Hdfs {
  public static void main(String[] arguments) {
    try {
      start(new HdfsConfiguration());
      System.out.println("HDFS is ready");
      Thread.currentThread().join();
    } catch (Exception failure) {
      failure.printStackTrace();
      System.exit(1);
    }
  }

  private static void start(Configuration conf) throws Exception {
    DefaultMetricsSystem.setMiniClusterMode(true);
    NameNode active = conf.get("dfs.nameservices") == null ? startSingle(conf) : startPair(conf);
    DataNode.createDataNode(new String[0], new Configuration(conf));
    while (active.getRpcServer().getDatanodeReport(DatanodeReportType.LIVE).length == 0) {
      Thread.sleep(50);
    }
    FileSystem files = FileSystem.get(conf);
    for (String shared : new String[] {"/tmp", "/user"}) {
      FileSystem.mkdirs(files, new Path(shared), new FsPermission((short) 01777));
    }
  }

  private static NameNode startSingle(Configuration conf) throws Exception {
    NameNode.format(new Configuration(conf));
    return new NameNode(new Configuration(conf));
  }

  private static NameNode startPair(Configuration conf) throws Exception {
    NameNode.format(member(conf, "active"));
    FileUtils.copyDirectory(folder(conf, "active"), folder(conf, "standby"));
    new NameNode(member(conf, "standby"));
    NameNode active = new NameNode(member(conf, "active"));
    active.getRpcServer()
        .transitionToActive(new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER));
    return active;
  }

  private static Configuration member(Configuration conf, String id) {
    Configuration member = new Configuration(conf);
    member.set("dfs.ha.namenode.id", id);
    member.set("dfs.namenode.name.dir", folder(conf, id).toURI().toString());
    member.set("dfs.namenode.shared.edits.dir", folder(conf, "edits").toURI().toString());
    return member;
  }

  private static File folder(Configuration conf, String name) {
    return new File(conf.get("hadoop.tmp.dir"), name);
  }
}
