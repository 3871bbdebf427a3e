#!/bin/bash
# Compiles and runs a Java program: threads, garbage, caught faults, HTTP, mapped and watched files, a child process.
# needs: default-jdk-headless
set -euo pipefail
for v in $(compgen -e); do unset "$v" 2>/dev/null || true; done
export PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 PYTHONDONTWRITEBYTECODE=1
T=$(mktemp -d)
trap 'cd /; rm -rf "$T"' EXIT
trap 'echo "FAIL at line $LINENO: $BASH_COMMAND" >&2' ERR
export HOME=$T TMPDIR=$T; cd "$T"
cat > Main.java <<'EOF'
import com.sun.net.httpserver.HttpServer;
import java.net.*;
import java.net.http.*;
import java.nio.channels.FileChannel;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.*;

public class Main {
    static void check(boolean holds, String what) {
        if (!holds) throw new AssertionError(what);
    }

    static int depth(int n) { return depth(n + 1) + 1; }

    static void threads() throws Exception {
        var pool = Executors.newFixedThreadPool(8);
        Callable<Long> churn = () -> IntStream.range(0, 20000).mapToLong(i -> new byte[1024 + i % 2].length).sum();
        for (var result : pool.invokeAll(Collections.nCopies(32, churn))) check(result.get() == 20490000, "sum");
        pool.shutdown();
        System.gc();
    }

    // The JVM learns of both from SIGSEGV.
    static void faults() {
        String[] texts = {"a", null};
        int caught = 0;
        for (int i = 1; i <= 200000; i++) {
            try { texts[i % 50000 == 0 ? 1 : 0].length(); } catch (NullPointerException e) { caught++; }
        }
        try { depth(0); } catch (StackOverflowError e) { caught++; }
        check(caught == 5, "faults");
    }

    static void http() throws Exception {
        var server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        server.createContext("/", exchange -> {
            byte[] body = exchange.getRequestBody().readAllBytes();
            exchange.sendResponseHeaders(200, body.length);
            try (var out = exchange.getResponseBody()) { out.write(body); }
        });
        server.start();
        byte[] body = new byte[3000000];
        new Random(1).nextBytes(body);
        var request = HttpRequest.newBuilder(URI.create("http://localhost:" + server.getAddress().getPort()))
            .POST(HttpRequest.BodyPublishers.ofByteArray(body)).build();
        var reply = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofByteArray());
        server.stop(0);
        check(Arrays.equals(reply.body(), body), "echo");
        check(NetworkInterface.getByInetAddress(InetAddress.getLoopbackAddress()).isLoopback(), "interface");
    }

    static void files() throws Exception {
        Path folder = Files.createDirectory(Path.of("watched")), path = folder.resolve("data");
        var watcher = folder.getFileSystem().newWatchService();
        folder.register(watcher, StandardWatchEventKinds.ENTRY_CREATE);
        try (var file = FileChannel.open(Files.createFile(path), StandardOpenOption.READ, StandardOpenOption.WRITE);
             var lock = file.lock()) {
            var page = file.map(FileChannel.MapMode.READ_WRITE, 0, 6);
            page.put("mapped".getBytes());
            page.force();
        }
        check(watcher.poll(30, TimeUnit.SECONDS).pollEvents().get(0).context().toString().equals("data"), "watch");
        var child = new ProcessBuilder("cat", path.toString()).start();
        check(new String(child.getInputStream().readAllBytes()).equals("mapped") && child.waitFor() == 0, "child");
    }

    public static void main(String[] arguments) throws Exception {
        threads();
        faults();
        http();
        files();
        System.out.println("done");
    }
}
EOF
javac -d classes Main.java
jar --create --file app.jar --main-class Main -C classes .
[ "$(java -jar app.jar)" = 'done' ]
echo ok
