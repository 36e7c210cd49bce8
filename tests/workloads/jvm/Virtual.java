// Runs the known split on a virtual thread, which is often unmounted. Usage: Virtual SECONDS
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

public class Virtual {
    static void task(long end) {
        while (System.nanoTime() < end) {
            Split.serve(0.005);
            Thread.yield();
        }
    }

    public static void main(String[] arguments) throws Exception {
        long end = System.nanoTime() + Long.parseLong(arguments[0]) * 1000000000L;
        // This compiles on releases that have no virtual threads.
        Object executor = Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
        ((ExecutorService) executor).submit(() -> task(end)).get();
    }
}
