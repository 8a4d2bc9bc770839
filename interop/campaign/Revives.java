import java.lang.reflect.Field;
import java.util.Collection;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.stream.Stream;

/**
 * The requests of an executor's Celeborn client for new locations.
 *
 * <p>After a soft split no task waits for one, so it can outlast its job. If it is still queued
 * when its shuffle is removed, the client throws and never makes another.
 */
final class Revives {
  private Revives() {}

  /** Waits for the request that is on its way, and tells whether that was the last. */
  static boolean areOver() throws Exception {
    for (Object client : clients()) {
      Object manager = read(client, "reviveManager");
      Collection<?> queue = (Collection<?>) read(manager, "requestQueue");
      ExecutorService sender = (ExecutorService) read(manager, "batchReviveRequestScheduler");
      if (!sender.submit(queue::isEmpty).get()) {
        return false;
      }
    }
    return true;
  }

  private static Collection<?> clients() throws ReflectiveOperationException {
    Class<?> registry = Class.forName("org.apache.celeborn.client.ShuffleClient");
    try {
      return ((Map<?, ?>) field(registry, "clients").get(null)).values();
    } catch (NoSuchFieldException olderThan07) {
      return Stream.ofNullable(field(registry, "_instance").get(null)).toList();
    }
  }

  private static Object read(Object owner, String name) throws ReflectiveOperationException {
    return field(owner.getClass(), name).get(owner);
  }

  private static Field field(Class<?> owner, String name) throws NoSuchFieldException {
    Field field = owner.getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }
}
