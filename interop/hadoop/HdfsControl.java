import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.StandardCopyOption.REPLACE_EXISTING;

import java.io.BufferedReader;
import java.io.DataOutputStream;
import java.io.File;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.security.PrivilegedExceptionAction;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.crypto.key.KeyProvider;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.LocatedFileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RemoteIterator;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.protocol.HdfsConstants.SafeModeAction;
import org.apache.hadoop.hdfs.security.token.delegation.DelegationTokenIdentifier;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.SaslRpcServer.AuthMethod;
import org.apache.hadoop.security.SecurityUtil;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.logaggregation.AggregatedLogFormat.LogKey;
import org.apache.hadoop.yarn.logaggregation.AggregatedLogFormat.LogReader;

/** Takes a test's commands for a running {@link Hdfs}, one to a connection, words between tabs. */
class HdfsControl {
  private static final int BLOCK_SIZE = 1 << 14;
  private static final String ERASURE_CODE = "XOR-2-1-1024k";

  private final Configuration conf;
  private final DistributedFileSystem files;
  private final ServerSocket server;

  HdfsControl(Configuration conf) throws Exception {
    this.conf = conf;
    // By its address, since a client of the name service may be answered by an observer.
    URI active = URI.create("hdfs://" + Hdfs.active.getHostAndPort());
    files = (DistributedFileSystem) FileSystem.get(active, conf);
    int port = conf.getInt("testing.control-port", 0);
    server = new ServerSocket(port, 0, InetAddress.getLoopbackAddress());
  }

  void serve() throws Exception {
    while (true) {
      try (Socket test = server.accept()) {
        BufferedReader lines =
            new BufferedReader(new InputStreamReader(test.getInputStream(), UTF_8));
        String reply;
        try {
          reply = "ok " + run(lines.readLine().split("\t"));
        } catch (Exception failure) {
          reply = failure.toString();
        }
        test.getOutputStream().write(reply.getBytes(UTF_8));
      }
    }
  }

  private Object run(String[] words) throws Exception {
    switch (words[0]) {
      case "put":
        return put(words[1], new Path(words[2]), Short.parseShort(words[3]));
      case "touch-all":
        for (var file : files.listStatus(new Path(words[1]))) {
          files.setTimes(file.getPath(), System.currentTimeMillis(), -1);
        }
        return "";
      case "cat":
        return new String(files.open(new Path(words[1])).readAllBytes(), UTF_8);
      case "owner":
        return files.getFileStatus(new Path(words[1])).getOwner();
      case "give":
        files.setOwner(new Path(words[1]), words[2], null);
        files.setPermission(new Path(words[1]), new FsPermission((short) 0600));
        return "";
      case "issue-token":
        issueToken(words[1], words[2]);
        return "";
      case "cancel-token":
        Hdfs.active.getRpcServer().cancelDelegationToken(readToken(words[1]));
        return "";
      case "is-past-max-age":
        return readToken(words[1]).decodeIdentifier().getMaxDate() < System.currentTimeMillis();
      case "get-logs":
        return getLogs(new Path(words[1]), words[2]);
      case "erasure-code":
        FileSystem.mkdirs(files, new Path(words[1]), new FsPermission((short) 01777));
        files.enableErasureCodingPolicy(ERASURE_CODE);
        files.setErasureCodingPolicy(new Path(words[1]), ERASURE_CODE);
        return "";
      case "encrypt":
        KeyProvider keys = Hdfs.active.getNamesystem().getProvider();
        keys.createKey("zone", KeyProvider.options(conf));
        keys.flush();
        files.createEncryptionZone(new Path(words[1]), "zone");
        return "";
      case "is-encrypted":
        return files.getFileStatus(new Path(words[1])).isEncrypted();
      case "safe-mode":
        return Hdfs.active.getRpcServer().setSafeMode(SafeModeAction.valueOf(words[1]), false);
      case "make-observer":
        Hdfs.standby.getRpcServer()
            .transitionToObserver(new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER));
        return "";
      case "stop-datanode":
        return stopDataNode(Integer.parseInt(words[1]));
      case "start-datanode":
        Hdfs.startDataNode(conf, Integer.parseInt(words[1]));
        return "";
      default:
        throw new IllegalArgumentException(words[0]);
    }
  }

  /** Returns the new file's timestamp. */
  private long put(String local, Path remote, short copies) throws Exception {
    try (OutputStream file = files.create(remote, true, 4096, copies, BLOCK_SIZE)) {
      Files.copy(Paths.get(local), file);
    }
    return files.getFileStatus(remote).getModificationTime();
  }

  /** Writes a token file for a user, as that user's client would. */
  private void issueToken(String user, String local) throws Exception {
    Text renewer = new Text(UserGroupInformation.getLoginUser().getShortUserName());
    PrivilegedExceptionAction<Token<?>> ask =
        () -> Hdfs.active.getRpcServer().getDelegationToken(renewer);
    Token<?> token = UserGroupInformation.createRemoteUser(user, AuthMethod.KERBEROS).doAs(ask);
    String nameService = conf.get("dfs.nameservices");
    token.setService(
        nameService == null
            ? SecurityUtil.buildTokenService(Hdfs.active.getNameNodeAddress())
            : new Text("ha-hdfs:" + nameService));
    Credentials credentials = new Credentials();
    credentials.addToken(token.getService(), token);
    try (DataOutputStream file = new DataOutputStream(Files.newOutputStream(Paths.get(local)))) {
      credentials.writeTokenStorageToStream(file);
    }
  }

  @SuppressWarnings("unchecked")
  private Token<DelegationTokenIdentifier> readToken(String local) throws Exception {
    return (Token<DelegationTokenIdentifier>)
        Credentials.readTokenStorageFile(new File(local), conf).getAllTokens().stream()
            .filter(token -> token.getKind().equals(DelegationTokenIdentifier.HDFS_DELEGATION_KIND))
            .findAny()
            .orElseThrow();
  }

  /** Copies the first container's logs out of an upload beneath a folder, if there is one. */
  private boolean getLogs(Path folder, String local) throws Exception {
    if (!files.exists(folder)) {
      return false;
    }
    for (RemoteIterator<LocatedFileStatus> all = files.listFiles(folder, true); all.hasNext(); ) {
      Path file = all.next().getPath();
      if (!file.getName().endsWith(".tmp")) {
        try (LogReader logs = new LogReader(conf, file)) {
          Files.copy(logs.next(new LogKey()), Paths.get(local), REPLACE_EXISTING);
        }
        return files.isFileClosed(file);
      }
    }
    return false;
  }

  /** Returns the port that it served. The NameNode takes it for alive for ten more minutes. */
  private int stopDataNode(int index) {
    int port = Hdfs.dataNodes[index].getXferPort();
    Hdfs.dataNodes[index].shutdown();
    return port;
  }
}
