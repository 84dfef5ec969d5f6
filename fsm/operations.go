package fsm

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// PackOperation puts a conversion into the form in which it is stored.
func PackOperation(conversion resources.Conversion) *fsmpb.Operation {
	return &fsmpb.Operation{Consumed: conversion.Consumed.Encode(), Produced: conversion.Produced.Encode()}
}

// operate runs one of an Accept's operations, which is finished as soon as it is committed.
func (a *acceptance) operate(op *fsmpb.Operation) {
	status := &mesos.OperationStatus{OperationId: &mesos.OperationID{Value: new(op.Id)}}
	if a.node != "" {
		status.AgentId = &mesos.AgentID{Value: new(a.node)}
	}
	var produced resources.Set
	var err error
	switch {
	case op.Id != "" && a.Operation(a.app, op.Id) != nil:
		err = fmt.Errorf("Operation ID %s is in use", op.Id)
	case a.dropped != nil:
		err = errors.New(a.dropped.Message)
	default:
		produced, err = a.convert(a.node, op, &a.result.Unused)
	}
	if err != nil {
		status.State, status.Message = mesos.OperationState_OPERATION_ERROR.Enum(), new(err.Error())
		a.result.FailedOperations = append(a.result.FailedOperations, status)
		return
	}
	if op.Id == "" {
		return
	}
	id, app := a.newUUID(), a.editApp(a.app)
	status.State, status.Uuid = mesos.OperationState_OPERATION_FINISHED.Enum(), &mesos.UUID{Value: id[:]}
	status.ConvertedResources = produced.Proto(resources.FormatFor(app.Info, a.role))
	app.Unacknowledged++
	a.operations.set(app.ID, op.Id, operation{app.ID, status})
	a.emit(Event{Kind: OperationDone, App: app.ID, Operation: status})
}

func (s *State) convertResources(c *fsmpb.ConvertResources) error {
	node, err := s.presentNode(c.Node)
	if err != nil {
		return err
	}
	if node.Last.Epoch != s.Epoch {
		return errors.New("the agent has not registered since the cluster was restored")
	}
	_, err = s.convert(node.ID, c.Operation, new(node.Free()))
	return err
}

// convert applies an operation to an agent's total, and to the part of it that the caller may use.
func (s *State) convert(nodeID string, op *fsmpb.Operation, available *resources.Set) (resources.Set, error) {
	if op.GetInvalid() != "" {
		return resources.Set{}, errors.New(op.Invalid)
	}
	consumed, consumedErr := resources.Decode(op.GetConsumed())
	produced, producedErr := resources.Decode(op.GetProduced())
	if err := errors.Join(consumedErr, producedErr); err != nil {
		return produced, err
	}
	conversion := resources.Conversion{Consumed: consumed, Produced: produced}
	left, err := available.Convert(conversion)
	if err != nil {
		return produced, err
	}
	total, err := s.nodes.get(nodeID).Total.Convert(conversion)
	if err != nil {
		return produced, err
	}
	node := s.editNode(nodeID)
	node.Total, *available = total, left
	for _, volume := range consumed.Volumes() {
		resized := slices.ContainsFunc(produced.Volumes(), func(v resources.Volume) bool { return v.Role == volume.Role && v.ID == volume.ID })
		if !resized {
			node.Last.Seq++
			node.Destroys = append(node.Destroys, &link.DestroyVolume{Key: node.Last.Proto(), Role: volume.Role, PersistenceId: volume.ID})
		}
	}
	return produced, nil
}

func (s *State) acknowledgeOperation(c *fsmpb.AcknowledgeOperation) {
	if status := s.Operation(c.App, c.Operation); status != nil && bytes.Equal(status.GetUuid().GetValue(), c.Uuid) {
		s.dropOperation(c.App, c.Operation)
	}
}

func (s *State) dropOperation(app, id string) {
	s.operations.delete(app, id)
	s.editApp(app).Unacknowledged--
}
