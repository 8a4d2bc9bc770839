import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Properties;
import java.util.TreeMap;

import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.hadoop.conf.Configuration;

/** Writes expected.json into each settings folder: what Java makes of it, or null if it fails. */
public class ResolveSettings {
  public static void main(String[] folders) throws Exception {
    for (String folder : folders) {
      Map<String, String> resolved;
      try {
        resolved = resolve(new File(folder));
      } catch (RuntimeException refusal) {
        resolved = null;
      }
      new ObjectMapper().writeValue(new File(folder, "expected.json"), resolved);
    }
  }

  private static Map<String, String> resolve(File folder) throws Exception {
    Configuration hadoop = new Configuration(false);
    hadoop.setClassLoader(new URLClassLoader(new URL[] {folder.toURI().toURL()}, null));
    hadoop.addResource("core-site.xml");
    hadoop.addResource("yarn-site.xml");
    Map<String, String> resolved = new TreeMap<>();
    for (Map.Entry<String, String> entry : hadoop) {
      resolved.put(entry.getKey(), hadoop.get(entry.getKey()));
    }

    // Celeborn loads its file as UTF-8 properties, and trims each value.
    Path celeborn = folder.toPath().resolve("celeborn-defaults.conf");
    if (Files.exists(celeborn)) {
      Properties properties = new Properties();
      properties.load(Files.newBufferedReader(celeborn, StandardCharsets.UTF_8));
      properties.forEach((key, value) -> resolved.put((String) key, ((String) value).trim()));
    }
    return resolved;
  }
}
