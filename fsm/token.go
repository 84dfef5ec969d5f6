package fsm

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"strconv"
	"strings"
	"time"
)

// UploadToken lets one agent store one app's logs at any master, until a log time.
func (s *State) UploadToken(node, app string, expires time.Duration) string {
	claim := base64.RawURLEncoding.EncodeToString([]byte(node + "/" + app + "/" + strconv.FormatInt(int64(expires), 10)))
	return claim + "." + s.sign(claim)
}

func (s *State) sign(claim string) string {
	mac := hmac.New(sha256.New, s.secret)
	mac.Write([]byte(claim))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:16])
}

// CheckUploadToken returns whom a token was given to. The hard stop ends it before its time.
func (s *State) CheckUploadToken(token string, now time.Duration) (node, app string, err error) {
	claim, signature, _ := strings.Cut(token, ".")
	decoded, err := base64.RawURLEncoding.DecodeString(claim)
	parts := strings.Split(string(decoded), "/")
	if err != nil || len(parts) != 3 || s.ClusterID == "" || !hmac.Equal([]byte(signature), []byte(s.sign(claim))) {
		return "", "", errors.New("the upload token was not issued by this cluster")
	}
	node, app = parts[0], parts[1]
	if expires, err := strconv.ParseInt(parts[2], 10, 64); err != nil || now > time.Duration(expires) {
		return "", "", errors.New("the upload token has expired")
	}
	// A follower may not have heard of a new app yet, so only what is known to be over is refused.
	if record := s.apps.get(app); s.Finished(app) && (record == nil || now >= record.Finish.HardStopAt) {
		return "", "", errors.New("the upload token was withdrawn: the framework's grace has passed")
	}
	return node, app, nil
}
