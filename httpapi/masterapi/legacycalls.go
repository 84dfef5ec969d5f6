package masterapi

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/gorilla/mux"

	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/api/mesos/quotapb"
	"github.com/reeve/reeve/httpapi/guard"
)

// legacyCall serves a legacy write as the operator call that it stands for.
// People type these, so a misspelt field is refused.
func (s *server) legacyCall(translate func(*http.Request) (*masterpb.Call, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		call, err := translate(r)
		if err != nil {
			fail(w, badCall(err))
			return
		}
		s.serveCall(w, r, call, codec.JSON)
	}
}

// resourceForm is slaveId and a JSON array of resources, and for /reserve perhaps another as their source.
type resourceForm struct {
	agent        *mesos.AgentID
	list, source []*mesos.Resource
}

func readResourceForm(r *http.Request, field string) (form resourceForm, err error) {
	values, err := url.ParseQuery(string(guard.Body(r)))
	if err != nil {
		return form, fmt.Errorf("Unable to decode the form (with curl, use --data-urlencode): %w", err)
	}
	for _, name := range []string{"slaveId", field} {
		if strings.TrimSpace(values.Get(name)) == "" {
			return form, fmt.Errorf("Missing '%s' in the request body: send the form slaveId=ID&%s=JSON", name, field)
		}
	}
	form.agent = &mesos.AgentID{Value: new(strings.TrimSpace(values.Get("slaveId")))}
	if form.list, err = codec.UnmarshalStrictList[*mesos.Resource]([]byte(values.Get(field))); err != nil {
		return form, fmt.Errorf("Error in parsing '%s': %w", field, err)
	}
	if values.Has("source") {
		if form.source, err = codec.UnmarshalStrictList[*mesos.Resource]([]byte(values.Get("source"))); err != nil {
			return form, fmt.Errorf("Error in parsing 'source': %w", err)
		}
	}
	return form, nil
}

func reserveCall(r *http.Request) (*masterpb.Call, error) {
	form, err := readResourceForm(r, "resources")
	payload := &masterpb.Call_ReserveResources{AgentId: form.agent, Resources: form.list, Source: form.source}
	return &masterpb.Call{Type: masterpb.Call_RESERVE_RESOURCES.Enum(), ReserveResources: payload}, err
}

func unreserveCall(r *http.Request) (*masterpb.Call, error) {
	form, err := readResourceForm(r, "resources")
	payload := &masterpb.Call_UnreserveResources{AgentId: form.agent, Resources: form.list}
	return &masterpb.Call{Type: masterpb.Call_UNRESERVE_RESOURCES.Enum(), UnreserveResources: payload}, err
}

func createCall(r *http.Request) (*masterpb.Call, error) {
	form, err := readResourceForm(r, "volumes")
	payload := &masterpb.Call_CreateVolumes{AgentId: form.agent, Volumes: form.list}
	return &masterpb.Call{Type: masterpb.Call_CREATE_VOLUMES.Enum(), CreateVolumes: payload}, err
}

func destroyCall(r *http.Request) (*masterpb.Call, error) {
	form, err := readResourceForm(r, "volumes")
	payload := &masterpb.Call_DestroyVolumes{AgentId: form.agent, Volumes: form.list}
	return &masterpb.Call{Type: masterpb.Call_DESTROY_VOLUMES.Enum(), DestroyVolumes: payload}, err
}

func weightsCall(r *http.Request) (*masterpb.Call, error) {
	weights, err := codec.UnmarshalStrictList[*mesos.WeightInfo](guard.Body(r))
	if err != nil {
		return nil, errors.Join(errors.New(`Expecting JSON like [{"role":"db","weight":2}]`), err)
	}
	return &masterpb.Call{Type: masterpb.Call_UPDATE_WEIGHTS.Enum(), UpdateWeights: &masterpb.Call_UpdateWeights{WeightInfos: weights}}, nil
}

func setQuotaCall(r *http.Request) (*masterpb.Call, error) {
	request := &quotapb.QuotaRequest{}
	if err := codec.UnmarshalStrict(guard.Body(r), request); err != nil {
		return nil, errors.Join(errors.New(`Expecting JSON like {"role":"db","guarantee":[RESOURCE...]}`), err)
	}
	return &masterpb.Call{Type: masterpb.Call_SET_QUOTA.Enum(), SetQuota: &masterpb.Call_SetQuota{QuotaRequest: request}}, nil
}

func removeQuotaCall(r *http.Request) (*masterpb.Call, error) {
	return &masterpb.Call{Type: masterpb.Call_REMOVE_QUOTA.Enum(), RemoveQuota: &masterpb.Call_RemoveQuota{Role: new(mux.Vars(r)["role"])}}, nil
}
