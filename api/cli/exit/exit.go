// Package exit lets a command choose the process's exit code by returning an error.
package exit

import "strconv"

// Error ends the process with Code. Err is printed first, unless it is nil.
type Error struct {
	Code int
	Err  error
}

func (e *Error) Error() string {
	if e.Err == nil {
		return "exit status " + strconv.Itoa(e.Code)
	}
	return e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }
