//go:build !linux

package heap

func unmapStartupPages() {}
