import java.util.Scanner;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

/** For 3 seconds after each line on standard input, four threads queue for one lock. */
public class Convoy {
    static final ReentrantLock GATE = new ReentrantLock();

    static void updateStock() {
        GATE.lock();
        LockSupport.parkNanos(2_000_000);
        GATE.unlock();
    }

    static void serve() {
        for (long end = System.nanoTime() + 3_000_000_000L; System.nanoTime() < end; ) updateStock();
    }

    public static void main(String[] arguments) throws InterruptedException {
        System.out.println("ready");
        for (Scanner lines = new Scanner(System.in); lines.hasNextLine(); lines.nextLine()) {
            Thread[] threads = new Thread[4];
            for (int i = 0; i < threads.length; i++) (threads[i] = new Thread(Convoy::serve)).start();
            for (Thread thread : threads) thread.join();
            System.out.println("done");
        }
    }
}
