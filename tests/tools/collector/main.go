// The OpenTelemetry Collector's own OTLP receiver, which prints what pdata reads of each request.
//
// usage: collector FOLDER GRPC_PORT HTTP_PORT [busy|down]...
//
// The first requests get those answers. CPU samples go into FOLDER/samples.folded, and each resource
// into FOLDER/resources.jsonl. A request may have 1 MiB.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"go.opentelemetry.io/collector/receiver/xreceiver"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

type consumer struct {
	sync.Mutex
	answers            []string
	samples, resources *os.File
}

func (c *consumer) consume(_ context.Context, profiles pprofile.Profiles) error {
	c.Lock()
	defer c.Unlock()
	if len(c.answers) > 0 {
		answer := c.answers[0]
		c.answers = c.answers[1:]
		if answer == "busy" {
			// As from Pyroscope, there is no RetryInfo.
			return status.Error(codes.ResourceExhausted, "push rate limit exceeded")
		}
		return errors.New("the exporter is down")
	}
	dictionary := profiles.Dictionary()
	for _, resource := range profiles.ResourceProfiles().All() {
		described := resource.Resource().Attributes().AsRaw()
		for _, scope := range resource.ScopeProfiles().All() {
			for _, profile := range scope.Profiles().All() {
				if dictionary.StringTable().At(int(profile.SampleType().TypeStrindex())) != "samples" {
					continue
				}
				for _, sample := range profile.Samples().All() {
					for key, value := range attributes(dictionary, sample.AttributeIndices().AsRaw()) {
						described[key] = value
					}
					fmt.Fprintf(c.samples, "%s;%s %d\n", described["process.executable.name"],
						stack(dictionary, sample), sample.TimestampsUnixNano().Len())
				}
			}
		}
		check(json.NewEncoder(c.resources).Encode(described))
	}
	return nil
}

func attributes(dictionary pprofile.ProfilesDictionary, indices []int32) map[string]any {
	found := map[string]any{}
	for _, index := range indices {
		entry := dictionary.AttributeTable().At(int(index))
		found[dictionary.StringTable().At(int(entry.KeyStrindex()))] = entry.Value().AsRaw()
	}
	return found
}

// The frames, outermost first, without inlined functions.
func stack(dictionary pprofile.ProfilesDictionary, sample pprofile.Sample) string {
	var names []string
	for _, index := range dictionary.StackTable().At(int(sample.StackIndex())).LocationIndices().All() {
		location := dictionary.LocationTable().At(int(index))
		line := location.Lines().At(location.Lines().Len() - 1)
		function := dictionary.FunctionTable().At(int(line.FunctionIndex()))
		name := dictionary.StringTable().At(int(function.NameStrindex()))
		if attributes(dictionary, location.AttributeIndices().AsRaw())["profile.frame.type"] == "kernel" {
			name += "_[k]"
		}
		names = append(names, name)
	}
	slices.Reverse(names)
	return strings.Join(names, ";")
}

func main() {
	folder, grpcPort, httpPort := os.Args[1], os.Args[2], os.Args[3]
	check(os.MkdirAll(folder, 0o755))
	sink := consumer{
		answers:   os.Args[4:],
		samples:   must(os.Create(filepath.Join(folder, "samples.folded"))),
		resources: must(os.Create(filepath.Join(folder, "resources.jsonl"))),
	}
	factory := otlpreceiver.NewFactory().(xreceiver.Factory)
	config := factory.CreateDefaultConfig()
	check(confmap.NewFromStringMap(map[string]any{"protocols": map[string]any{
		"grpc": map[string]any{"endpoint": "127.0.0.1:" + grpcPort, "max_recv_msg_size_mib": 1},
		"http": map[string]any{"endpoint": "127.0.0.1:" + httpPort, "max_request_body_size": 1 << 20},
	}}).Unmarshal(config))
	ctx, settings := context.Background(), receivertest.NewNopSettings(factory.Type())
	next := must(xconsumer.NewProfiles(sink.consume))
	receiver := must(factory.CreateProfiles(ctx, settings, config, next))
	check(receiver.Start(ctx, componenttest.NewNopHost()))
	fmt.Println("ready")
	select {}
}
