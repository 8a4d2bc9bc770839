import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.PrintWriter;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.HashMap;
import java.util.Map;

/**
 * Lets a test steer a JVM over loopback, one command to a connection. A command is a verb and
 * `key=value` pairs, a line each. The reply is `ok` or `error` on a line, then the result or cause.
 */
final class Commands {
  interface Handler {
    Object run(String verb, Arguments arguments) throws Exception;
  }

  record Arguments(Map<String, String> values) {
    String text(String key) {
      return values.get(key);
    }

    int number(String key) {
      return Integer.parseInt(text(key));
    }

    Map<String, String> withPrefix(String prefix) {
      Map<String, String> matching = new HashMap<>(values);
      matching.keySet().removeIf(key -> !key.startsWith(prefix));
      return matching;
    }
  }

  static void serve(int port, Handler handler) throws IOException {
    try (ServerSocket server = new ServerSocket(port, 0, InetAddress.getLoopbackAddress())) {
      System.out.println("Taking commands");
      while (true) {
        Socket connection = server.accept();
        new Thread(() -> answer(connection, handler)).start();
      }
    }
  }

  private static void answer(Socket connection, Handler handler) {
    try (PrintWriter reply = new PrintWriter(connection.getOutputStream(), false, UTF_8)) {
      try {
        String[] lines = new String(connection.getInputStream().readAllBytes(), UTF_8).split("\n");
        Map<String, String> values = new HashMap<>();
        for (int line = 1; line < lines.length; line++) {
          String[] pair = lines[line].split("=", 2);
          values.put(pair[0], pair[1]);
        }
        reply.print("ok\n" + handler.run(lines[0], new Arguments(values)));
      } catch (Throwable error) {
        reply.print("error\n");
        error.printStackTrace(reply);
      }
    } catch (IOException error) {
      error.printStackTrace();
    }
  }
}
