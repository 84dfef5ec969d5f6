package guard

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/transport"
)

var post = []string{http.MethodPost}

// hold makes a call that stays pending until the test ends, and returns its status.
func hold(t *testing.T, client *http.Client, url string) int {
	response, err := client.Post(url, "text/plain", strings.NewReader("x"))
	require.NoError(t, err)
	t.Cleanup(func() { response.Body.Close() })
	return response.StatusCode
}

func hang(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Has("stream") && !Streaming(w, r) {
		return
	}
	w.(http.Flusher).Flush()
	<-r.Context().Done()
}

func dial(t *testing.T, address, send string) net.Conn {
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, send)
	require.NoError(t, err)
	return conn
}

func TestBodyLimits(t *testing.T) {
	const limit = 100_000
	url := "http://" + start(t, Config{Limits: Limits{BodyBytes: 2 * limit}}, Route{Path: "/small", Methods: post, Level: Client, MaxBody: limit, Handler: echo})
	for _, size := range []int{1, maxUrgentBody, maxUrgentBody + 1, limit, limit + 1} {
		text := strings.Repeat("x", size)
		for _, body := range []io.Reader{strings.NewReader(text), io.MultiReader(strings.NewReader(text))} {
			if got := ask(t.Context(), http.DefaultClient, url+"/small", body); size <= limit {
				assert.True(t, got == "200 :"+text, size)
			} else {
				assert.Contains(t, got, "413 The body is over this path's limit of 100000 bytes")
			}
		}
	}
	assert.Equal(t, "503 retry after 1", ask(t.Context(), http.DefaultClient, url+"/client", strings.NewReader(strings.Repeat("x", 3*limit))))
}

func TestOverloadStarvesNeitherNodesNorTeardown(t *testing.T) {
	url := "http://" + start(t, Config{Limits: Limits{PendingCalls: 2, Streams: 3}},
		Route{Path: "/hang", Methods: post, Level: Client, Handler: hang},
		Route{Path: "/teardown", Methods: post, Level: Client, Urgent: true, Handler: echo},
		Route{Path: "/calls", Methods: post, Level: Client, Handler: echo,
			UrgentBody: func(_ *http.Request, body []byte) bool { return string(body) == "TEARDOWN" }})
	for _, want := range []int{200, 200, 200, 503} {
		assert.Equal(t, want, hold(t, http.DefaultClient, url+"/hang?stream"))
	}
	for range 2 {
		assert.Equal(t, 200, hold(t, http.DefaultClient, url+"/hang"))
	}
	assert.Equal(t, "503 retry after 1", ask(t.Context(), http.DefaultClient, url+"/calls", strings.NewReader("DECLINE")))
	for _, path := range []string{"/calls", "/teardown", "/agent", "/master", "/open"} {
		assert.Equal(t, "200 :TEARDOWN", ask(t.Context(), http.DefaultClient, url+path, strings.NewReader("TEARDOWN")), path)
	}
}

func TestOnePrincipalCannotTakeEveryPlace(t *testing.T) {
	url := "http://" + start(t, Config{Network: network(t, newKey(t), transport.Config{PlainHTTP: true}), Policy: policy(t), Limits: Limits{PendingCalls: 4}},
		Route{Path: "/hang", Methods: post, Level: Client, Handler: hang}) + "/hang"
	greedy := client(t, transport.ClientConfig{PlainHTTP: true, Principal: "spark", Secret: "two"})
	for _, want := range []int{200, 200, 503} {
		assert.Equal(t, want, hold(t, greedy, url))
	}
	assert.Equal(t, 200, hold(t, client(t, transport.ClientConfig{PlainHTTP: true, Principal: "ops", Secret: "one"}), url))
}

func TestSlowClientsAreCutOff(t *testing.T) {
	for send, c := range map[string]struct {
		limits Limits
		want   string
	}{
		"GET /client HTTP/1.1\r\n": {Limits{HeaderTime: 50 * time.Millisecond}, ""},
		"POST /client HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nx":  {Limits{BodyTime: 50 * time.Millisecond}, "408"},
		"POST /missing HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nx": {Limits{}, "404"},
	} {
		answer, err := io.ReadAll(dial(t, start(t, Config{Limits: c.limits}), send))
		require.NoError(t, err, send)
		assert.Contains(t, string(answer), c.want)
	}
}

func TestAStreamOutlivesTheBodyDeadline(t *testing.T) {
	const bodyTime = 500 * time.Millisecond
	url := "http://" + start(t, Config{Limits: Limits{BodyTime: bodyTime}}, Route{Path: "/late", Methods: post, Level: Client,
		Handler: func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(2 * bodyTime)
			fmt.Fprint(w, r.Context().Err())
		}})
	assert.Equal(t, "200 <nil>", ask(t.Context(), http.DefaultClient, url+"/late", strings.NewReader("x")))
}

func TestIdleConnectionsMakeRoomButUpgradedOnesStay(t *testing.T) {
	key := newKey(t)
	for name, n := range map[string]*transport.Network{"keyless": transport.Keyless(), "keyed": network(t, key, transport.Config{})} {
		t.Run(name, func(t *testing.T) {
			address := start(t, Config{Network: n, Limits: Limits{Connections: 2, HeaderTime: time.Hour}}, Route{Path: "/link", Level: Agent,
				Handler: func(w http.ResponseWriter, r *http.Request) {
					if conn, err := transport.AcceptUpgrade(w, r, "echo/1"); err == nil {
						go func() {
							defer conn.Close()
							_, _ = io.Copy(conn, io.MultiReader(strings.NewReader("hello "), conn))
						}()
					}
				}})
			link, err := n.Upgrade(t.Context(), address, "/link", "echo/1", nil)
			require.NoError(t, err)
			defer link.Close()

			oldest := dial(t, address, "")
			dial(t, address, "")
			assert.Equal(t, "200 :", ask(t.Context(), n.Client(transport.Master), n.URL(address, "/master"), nil))
			_, err = oldest.Read(make([]byte, 1))
			assert.ErrorIs(t, err, io.EOF)

			_, err = io.WriteString(link, "again")
			require.NoError(t, err)
			echoed, err := io.ReadAll(io.LimitReader(link, 11))
			require.NoError(t, err)
			assert.Equal(t, "hello again", string(echoed))

			_, err = n.Upgrade(t.Context(), address, "/link", "echo/2", nil)
			var refused *transport.RefusedError
			require.ErrorAs(t, err, &refused)
			assert.Equal(t, http.StatusUpgradeRequired, refused.Status)
			assert.Contains(t, refused.Message, "compatible versions")
		})
	}
}
