//go:build linux

package integration

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/integration/harness"
)

const s3Key, s3Secret = "test-key", "test-secret"

// useS3 points a cluster's masters at a bucket named "logs".
func useS3(c *harness.Cluster, endpoint string) {
	for _, master := range c.Masters {
		master.Flags = append(master.Flags, "--log-store=s3://logs/cluster?region=us-east-1&endpoint="+endpoint)
		master.Env = append(master.Env, "AWS_ACCESS_KEY_ID="+s3Key, "AWS_SECRET_ACCESS_KEY="+s3Secret)
	}
}

// startSeaweed serves S3 on a loopback address of its own.
func startSeaweed(t *testing.T, weed, ip string) *minio.Client {
	dir := t.TempDir()
	config := fmt.Sprintf(`{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin","Read","List","Write"]}]}`, s3Key, s3Secret)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(config), 0o600))
	cmd := exec.Command(weed, "-logtostderr", "server", "-dir=.", "-ip="+ip, "-ip.bind="+ip, "-master.telemetry=false",
		"-master.electionTimeout=1s", "-master.raftHashicorp", "-master.volumeSizeLimitMB=64", "-volume.max=32", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=s3.json", "-s3.ip.bind="+ip, "-s3.port=8333", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock")
	cmd.Dir = dir
	harness.StartCommand(t, cmd)
	s3, err := minio.New(ip+":8333", &minio.Options{Creds: credentials.NewStaticV4(s3Key, s3Secret, ""), Region: "us-east-1", MaxRetries: 1})
	require.NoError(t, err)
	harness.Eventually(t, "the bucket is made", func() error { return s3.MakeBucket(t.Context(), "logs", minio.MakeBucketOptions{}) })
	return s3
}

func TestLogsInS3OutliveTheClusterUntilRetentionTakesThem(t *testing.T) {
	t.Parallel()
	weed := harness.NeedProgram(t, "weed")
	c := harness.New(t, harness.Options{Agents: 1, AgentFlags: []string{"--log-cap=1MiB"}})
	s3 := startSeaweed(t, weed, c.NewIP())
	useS3(c, s3.EndpointURL().String())
	c.Start()
	noise := make([]byte, 5<<20)
	rand.Read(noise)
	require.NoError(t, os.WriteFile(filepath.Join(c.Dir, "noise"), noise, 0o644))
	f := c.Framework()
	f.Run(harness.Task("large", "cat "+c.Dir+"/noise; echo done >"+c.Dir+"/done; "+harness.NewMarker(t).Sleep()))
	harness.WaitFile(t, c.Dir+"/done")
	waitOutputFreed(t, sandboxOf(t, c.Agents[0], f, "large"), 2<<20)
	requireSameLog(t, string(noise), printedLog(t, c, "large"))
	f.Launch(harness.Task("small é", "echo out; echo err >&2"))
	f.WaitEnd("small é")
	gate, open := logGate(t, c, "truncate")
	f.Run(harness.Task("truncated", "cat "+c.Dir+"/noise; echo done >"+c.Dir+"/written; "+gate+"; echo anew >stdout"))
	harness.WaitFile(t, c.Dir+"/written")
	waitOutputFreed(t, sandboxOf(t, c.Agents[0], f, "truncated"), 2<<20)
	open()
	f.WaitEnd("truncated")
	require.Contains(t, f.Teardown("wait=true"), "stored")

	master := c.Masters[0]
	c.Agents[0].Wipe()
	master.Wipe()
	master.Start()
	requireSameLog(t, string(noise), printedLog(t, c, "large"))
	require.Equal(t, "anew\n", printedLog(t, c, "truncated"))
	require.Equal(t, "out\n", printedLog(t, c, "small é"))
	require.Equal(t, "err\n", printedLog(t, c, "--stderr", "--framework", f.ID, "small é"))
	require.NotContains(t, master.Log()+string(master.Get("/master/state")), s3Secret)

	_, err := s3.PutObject(t.Context(), "logs", "cluster/not-reeves", strings.NewReader("x"), 1, minio.PutObjectOptions{})
	require.NoError(t, err)
	for _, limit := range []struct {
		flag string
		most int64
	}{{"--log-store-size=2MiB", 2 << 20}, {"--log-retention=" + time.Second.String(), 1}} {
		master.Flags = append(master.Flags, limit.flag)
		master.Restart()
		harness.Eventually(t, limit.flag, func() error {
			var total int64
			for object := range s3.ListObjectsIter(t.Context(), "logs", minio.ListObjectsOptions{Recursive: true}) {
				require.NoError(t, object.Err)
				total += object.Size
			}
			if total > limit.most || total == 0 {
				return fmt.Errorf("the bucket holds %d bytes", total)
			}
			return nil
		})
	}
}
