// Runs javac on the same files, over and over. Usage: Compile SECONDS FILE...
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import javax.tools.JavaCompiler;
import javax.tools.ToolProvider;

public class Compile {
    public static void main(String[] arguments) {
        List<String> options = new ArrayList<>(Arrays.asList("-d", "."));
        options.addAll(Arrays.asList(arguments).subList(1, arguments.length));
        JavaCompiler javac = ToolProvider.getSystemJavaCompiler();
        long end = System.nanoTime() + Long.parseLong(arguments[0]) * 1000000000L;
        while (System.nanoTime() < end) {
            if (javac.run(null, null, null, options.toArray(new String[0])) != 0) System.exit(1);
        }
    }
}
